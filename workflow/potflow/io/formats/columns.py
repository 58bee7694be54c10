"""The words of a text frame, as numbers and elements."""

from collections.abc import Sequence

import numpy as np
from ase.data import chemical_symbols
from numpy.typing import NDArray

from potflow.io.frames import Frame
from potflow.structure import Floats

_ELEMENTS = {
    spelling.encode(): number
    for number, symbol in enumerate(chemical_symbols)
    for spelling in (symbol, symbol.lower(), symbol.upper(), str(number))
    if number > 0
}


def atom_words(frame: Frame, columns: int) -> list[list[bytes]]:
    """The words of each atom's line, of which there must be `columns`."""
    rows = [line.split() for line in frame.atoms]
    for atom, row in enumerate(rows):
        if len(row) != columns:
            raise frame.refusal(
                f"line {frame.line + 2 + atom} has {len(row)} columns, not {columns}. "
                "Check that line, the frame's atom count, and the columns that it declares."
            )
    return rows


def to_numbers(frame: Frame, words: Sequence[bytes]) -> NDArray[np.uint8]:
    try:
        return np.array([_ELEMENTS[word] for word in words], dtype=np.uint8)
    except KeyError as error:
        word = error.args[0].decode(errors="replace")
        raise frame.refusal(
            f"{word!r} is not an element. Write its symbol or atomic number."
        ) from None


def to_floats(frame: Frame, words: Sequence[bytes], what: str) -> Floats:
    try:
        values = np.array(list(map(float, words)))
    except ValueError:
        values = np.array([_unusual_float(frame, word, what) for word in words])
    if not np.isfinite(values).all():
        raise frame.refusal(
            f"NaN or infinity in {what}. Remove the frame, or list `{frame.id}` in `exclude`."
        )
    return values


def _unusual_float(frame: Frame, word: bytes, what: str) -> float:
    try:
        # Exponents as Mathematica and Fortran write them.
        return float(word.lower().replace(b"*^", b"e").replace(b"d", b"e"))
    except ValueError:
        raise frame.refusal(
            f"{word.decode(errors='replace')!r} in {what} is not a number. "
            f"Mend it, or list `{frame.id}` in `exclude`."
        ) from None
