"""The tables of a CP2K log. A fault raises ValueError with its cause and remedy."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Self

import numpy as np
from numpy.typing import NDArray

from potflow.io.limits import MAX_ATOMS
from potflow.io.values import parse_elements, parse_floats
from potflow.structure import Floats

_HEADING_LINES = 6
_AGAIN = "Copy the log again, or repeat the calculation"


class Lines(Iterator[bytes]):
    """Counts them, and can put the last one back, as a table ends where something else starts."""

    def __init__(self, stream: Iterable[bytes]) -> None:
        self.number = 0
        self._stream = iter(stream)
        self._returned = b""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        line, self._returned = self._returned or next(self._stream), b""
        self.number += 1
        return line

    def put_back(self, line: bytes) -> None:
        self._returned = line
        self.number -= 1


def to_numbers(words: Sequence[bytes], what: str) -> Floats:
    values = parse_floats(words, what)
    if not np.abs(values).max() < 1e100:
        raise ValueError(f"NaN or infinity in {what}. Repeat the calculation")
    return values


def read_atoms(lines: Lines, size: int | None) -> tuple[NDArray[np.uint8], Floats, bool]:
    """Elements, positions, and whether any atom is a ghost: a basis with no nucleus."""
    rows = _numbered_rows(lines, size, 9, "coordinates")
    values = to_numbers([word for row in rows for word in row[4:8]], "the coordinates")
    numbers = parse_elements(row[2] for row in rows)
    if (numbers != parse_elements(row[3] for row in rows)).any():
        raise ValueError("an atom's symbol is not that of its atomic number. Mend it")
    return numbers, values.reshape(-1, 4)[:, :3], not values[3::4].all()


def read_forces(lines: Lines, size: int | None, tagged: bool) -> Floats:
    rows = _numbered_rows(lines, size, 5 if tagged else 6, "forces")
    columns = slice(1, 4) if tagged else slice(3, 6)
    return to_numbers([word for row in rows for word in row[columns]], "the forces").reshape(-1, 3)


def read_stress(lines: Lines) -> Floats:
    rows: list[bytes] = []
    for line in islice(lines, _HEADING_LINES + 3):
        words = line.replace(b"STRESS|", b"").lower().split()
        if len(words) == 4 and words[0][0] == b"xyz"[len(rows) // 3] and line.endswith(b"\n"):
            rows += words[1:]
            if len(rows) == 9:
                return to_numbers(rows, "the stress").reshape(3, 3)
        elif words and (rows or words != [b"x", b"y", b"z"]):
            lines.put_back(line)
            break
    raise ValueError(f"the table of stress is cut short or damaged. {_AGAIN}")


def _numbered_rows(lines: Lines, size: int | None, width: int, what: str) -> list[list[bytes]]:
    """With no `size`, as in a terse log, other text must close the table: for forces, their sum."""
    rows: list[list[bytes]] = []
    start, closed = lines.number, False
    for line in lines:
        words = line.replace(b"FORCES|", b"").split()
        if not words or (not rows and b"Atom" in words[:2]):
            if lines.number - start > 2 * len(rows) + _HEADING_LINES:
                break
            continue
        if len(words) != width or words[0] != b"%d" % (len(rows) + 1) or line[-1:] != b"\n":
            lines.put_back(line)
            closed = words[0].lower() == b"sum" if what == "forces" else not words[0].isdigit()
            break
        rows.append(words)
        if len(rows) in (size, MAX_ATOMS):
            break
    if not rows or not (closed if size is None else len(rows) == size):
        raise ValueError(f"the table of {what} breaks off after {len(rows)} atoms. {_AGAIN}")
    return rows
