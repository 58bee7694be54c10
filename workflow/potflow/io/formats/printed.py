"""Numbers and elements as simulation codes print them. A fault raises ValueError."""

import re

import numpy as np
from ase.data import atomic_numbers

from potflow.io.values import as_text, parse_floats
from potflow.structure import Floats

_MINUS_AFTER_DIGIT = re.compile(rb"(?<=[0-9*])-(?=[0-9]*\.)")


def numbers_in(text: bytes, count: int, what: str) -> Floats:
    """Exactly `count` of them, even where they fill their columns and run together."""
    if b"**" in text:
        raise ValueError(f"a number in {what} overflowed to `****`")
    words = text.split()
    if len(words) != count:
        words = [p for word in _MINUS_AFTER_DIGIT.sub(b" -", text).split() for p in _parts(word)]
    try:
        if len(words) == count and b"_" not in text:
            return parse_floats(words, what)
    except ValueError:
        pass
    wanted = f"{count} numbers" if count > 1 else "a number"
    raise ValueError(f"{as_text(text.strip()[:80])!r} in {what} is not {wanted}")


def _parts(word: bytes) -> list[bytes]:
    """Numbers in one row of columns have as many decimals as the last."""
    if word.count(b".") < 2 or len(word) > 200:
        return [word]
    parts = re.findall(rb"-?\d*\.\d{%d}" % len(word.rpartition(b".")[2]), word)
    return parts if b"".join(parts) == word else [word]


def rows_in(rows: list[bytes], width: int, what: str) -> Floats:
    """Of shape (rows, width)."""
    return np.array([numbers_in(row, width, what) for row in rows]).reshape(-1, width)


def element_of(label: bytes) -> int:
    """The atomic number for a species' name, such as Fe_pv, H1.25, O2 or Ow."""
    letters = re.match(rb"[A-Za-z]{0,2}", label.strip())
    name = letters[0].decode().title() if letters else ""
    if number := atomic_numbers.get(name) or atomic_numbers.get(name[:1]):
        return number
    raise ValueError(f"the species {as_text(label[:40])!r} names no element")


def after(line: bytes, sign: bytes = b"=") -> bytes:
    """The first word after `sign`."""
    return b"".join(line.partition(sign)[2].split()[:1])


def columns(rows: list[bytes], start: int, stop: int | None = None) -> list[bytes]:
    """Some of the words of each row."""
    return [b" ".join(row.split()[start:stop]) for row in rows]
