"""A file's values, as text or arrays, made into numbers and elements.

A fault raises ValueError with its cause, to which the caller adds the file and the frame.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols
from numpy.typing import NDArray

from potflow.structure import Floats

_ELEMENTS = {
    spelling.encode(): number
    for number, symbol in enumerate(chemical_symbols)
    for spelling in (symbol, symbol.lower(), symbol.upper(), str(number))
    if number > 0
}
_ATOMIC_NUMBERS = frozenset(_ELEMENTS.values())
_SEPARATORS = re.compile(rb"[\s\[\]{},]+")
_NUMERIC = re.compile(rb"[-+]?(\.?\d\S*|nan|inf(inity)?|\*+)", re.IGNORECASE)
FLAGS = dict.fromkeys(b"t true .t. .true. yes 1 1.0".split(), True)
FLAGS |= dict.fromkeys(b"f false .f. .false. no 0 0.0".split(), False)


class Words(NamedTuple):
    """A column of a text frame, atom by atom. It is parsed only if it is used."""

    words: Sequence[bytes]
    width: int


def as_text(value: Any) -> str:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.decode("latin-1")
    return str(value)


def words_of(value: bytes | str) -> list[bytes]:
    text = value.encode(errors="replace") if isinstance(value, str) else value
    return [word for word in _SEPARATORS.split(text.removeprefix(b"_JSON")) if word]


def to_floats(value: Any, what: str) -> Floats:
    """Flat, from text, a list of words, or numbers. `what` names the value in a fault."""
    if isinstance(value, Words):
        return parse_floats(value.words, what)
    if isinstance(value, bytes | str):
        return parse_floats(words_of(value), what)
    try:
        array = np.asarray(value)
        if array.dtype.kind in "fiu":
            return array.astype(np.float64).ravel()
    except ValueError:
        pass
    raise ValueError(f"{what} is not a plain array of real numbers. Save it as one")


def parse_floats(words: Sequence[bytes], what: str) -> Floats:
    try:
        return np.array(list(map(float, words)))
    except ValueError:
        return np.array([_unusual_float(word, what) for word in words])


def _unusual_float(word: bytes, what: str) -> float:
    try:
        # Exponents as Mathematica and Fortran write them.
        return float(word.lower().replace(b"*^", b"e").replace(b"d", b"e"))
    except ValueError:
        raise ValueError(f"{as_text(word[:40])!r} in {what} is not a number. Mend it") from None


def count_numbers(value: Any) -> int:
    """How many numbers a value holds, sound or not. 0 for anything else, such as a word."""
    if isinstance(value, Words):
        # One garbled number must not make a column pass for text.
        return len(value.words) if any(map(_NUMERIC.fullmatch, value.words[:3])) else 0
    if isinstance(value, bytes | str):
        words = words_of(value)
        return len(words) if all(map(_NUMERIC.fullmatch, words)) else 0
    try:
        array = np.asarray(value)
    except ValueError:
        return 0
    return array.size if array.dtype.kind in "fiu" else 0


def is_mostly_numbers(value: Any) -> bool:
    """Whether it was meant as numbers, though some may be garbled."""
    if isinstance(value, bytes | str):
        words = words_of(value)
        return 2 * sum(bool(_NUMERIC.fullmatch(word)) for word in words) > len(words)
    return count_numbers(value) > 0


def parse_elements(words: Iterable[bytes]) -> NDArray[np.uint8]:
    """From symbols in any letter case, or atomic numbers."""
    try:
        return np.array([_ELEMENTS[word] for word in words], dtype=np.uint8)
    except KeyError as error:
        word = as_text(error.args[0][:40])
        raise ValueError(f"{word!r} is not an element. Write its symbol or atomic number") from None


def to_elements(value: Any) -> NDArray[np.uint8]:
    if isinstance(value, Words):
        return parse_elements(value.words)
    array = np.asarray(value)
    if array.dtype == np.uint8 and _ATOMIC_NUMBERS.issuperset(array.tobytes()):
        return array.ravel()  # as a text format has parsed them
    if array.dtype.kind in "SU":
        return parse_elements(np.strings.strip(array.ravel().astype("U")).astype("S").tolist())
    numbers = to_floats(array, "the elements")
    if not (known := (numbers >= 1) & (numbers < len(chemical_symbols)) & (numbers % 1 == 0)).all():
        raise ValueError(f"{numbers[known.argmin()]:g} is not an element's atomic number. Mend it")
    return numbers.astype(np.uint8)
