"""The frames of CP2K's XYZ files, which look alike for positions, forces and velocities."""

import re
from collections.abc import Generator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from ase.data import atomic_numbers, chemical_symbols
from numpy.typing import NDArray

from potflow.io.frames import Frame, split_frames
from potflow.io.member import Kept
from potflow.io.raw import Fault, FrameError
from potflow.io.values import as_text, parse_floats
from potflow.structure import Floats

_STAMP = re.compile(
    rb"\s*+i\s*+=\s*+(\d{1,12})\s*+,(?:\s*+time\s*+=\s*+([^\s,]++)\s*+,)?\s*+E\s*+=\s*+(\S++)\s*+",
    re.IGNORECASE,
)
_KIND = re.compile(r"([A-Za-z]{1,2})(?:[\d_+-].*)?")


class Stamp(NamedTuple):
    """A frame's second line. An optimisation has no `time`. `energy` is in Hartree."""

    step: int
    time: float | None
    energy: float


def frames_of(file: Kept) -> Generator[Frame | Fault]:
    with file.lines() as stream:
        yield from split_frames(stream, file.name)


def stamp_of(frame: Frame | Fault) -> Stamp:
    if isinstance(frame, Fault):
        raise FrameError(frame.message)
    if not (match := _STAMP.fullmatch(frame.comment)):
        raise frame.refusal("its second line is not CP2K's `i = STEP, E = ENERGY`. Mend it.")
    try:
        energy = float(parse_floats([match[3]], "the energy")[0])
        # Past 100 ns, the time overflows its field.
        timed = match[2] and b"*" not in match[2]
        time = float(parse_floats([match[2]], "the time")[0]) if timed else None
    except ValueError as error:
        raise frame.refusal(f"{error}.") from None
    if not np.isfinite(energy):
        raise frame.refusal("NaN or infinity in the energy. Remove the frame.")
    return Stamp(int(match[1]), time, energy)


def contents(frame: Frame) -> tuple[tuple[bytes, ...], Floats]:
    """The atoms' names, and their vectors as (atoms, 3)."""
    rows = frame.rows(4)
    decimals = [len(word.partition(b".")[2]) for word in rows[-1][-2:]]
    if not frame.atoms[-1][-1:].isspace() and decimals[1] < decimals[0]:
        raise frame.refusal("the file ends within its last number. Copy it again.")
    try:
        vectors = parse_floats([word for row in rows for word in row[1:]], "an atom's line")
    except ValueError as error:
        raise frame.refusal(f"{error}.") from None
    if not np.abs(vectors).max() < 1e100:
        raise frame.refusal("NaN or infinity in an atom's line. Remove the frame.")
    return tuple(row[0] for row in rows), vectors.reshape(-1, 3)


def elements_of(names: Sequence[bytes], logged: NDArray[np.uint8] | None) -> NDArray[np.uint8]:
    """`logged` are the elements in the run's log, which knows what each kind stands for."""
    if logged is None:
        numbers = np.array([_certain_element(name) for name in names], dtype=np.uint8)
        if numbers.all():
            return numbers
        raise ValueError(
            f"the kind {as_text(names[int(numbers.argmin())][:40])!r} does not tell its element. "
            "Put the run's log beside it, or write the element's symbol"
        )
    plain = np.array([atomic_numbers.get(name.decode("latin-1"), 0) for name in names])
    if len(plain) != len(logged) or (plain != logged)[plain > 0].any():
        raise ValueError("its atoms are not those of its log. Move the log away, if another run's")
    return logged


@lru_cache(maxsize=256)
def _certain_element(name: bytes) -> int:
    """0 if there is doubt."""
    match = _KIND.fullmatch(as_text(name))
    if not match or b"ghost" in name.lower():
        return 0
    letters = match[1]
    # To a force field, CA is a carbon and HO a hydrogen.
    if len(letters) == 2 and letters.isupper() and letters[0] in "HCNOSP":
        return 0
    return atomic_numbers[letters.title()] if letters.title() in chemical_symbols else 0
