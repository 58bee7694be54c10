"""Reads a run once where its folder holds it twice, as in an OUTCAR beside a vasprun.xml."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from potflow.errors import note
from potflow.io.raw import RawFrame
from potflow.io.values import to_floats
from potflow.units import unit_size

AnyFrame = TypeVar("AnyFrame")


class _Run(NamedTuple):
    """`frames` has, by number, each frame's count of atoms and its energies in eV."""

    file: str
    format: str
    frames: dict[int, tuple[int, list[float]]]


class Twins:
    """A frame is a copy if one in another format has its number, its size and its energy.

    The other lies in the same folder or the one above, where a conversion is usually put.
    """

    def __init__(self) -> None:
        self._runs: dict[str, list[_Run]] = defaultdict(list)
        self._copies: Counter[tuple[str, str]] = Counter()

    def without_copies(
        self, frames: Iterable[AnyFrame], place: str, insisted: bool, last: bool = False
    ) -> Iterator[AnyFrame]:
        """The frames of the format that is read `last` need not be remembered."""
        own, earlier = None, []
        for frame in frames:
            if isinstance(frame, RawFrame) and frame.dialect.twins and not insisted:
                if own is None:
                    own, folder = _Run(frame.file, frame.dialect.name, {}), place.rpartition("/")[0]
                    near = self._runs[folder] + self._runs.get(folder.rpartition("/")[0], [])
                    earlier = [run for run in near if run.format != own.format]
                    self._runs[folder].append(own)
                mark = frame.size, _energies(frame)
                if not last:
                    own.frames[frame.number] = mark
                if first := next(
                    (r for r in earlier if _same(mark, r.frames.get(frame.number))), None
                ):
                    self._copies[frame.file, first.file] += 1
                    continue
            yield frame

    def say(self) -> None:
        if self._copies:
            (file, first), count = next(iter(self._copies.items()))
            others = f" {len(self._copies)} files are like this." if len(self._copies) > 1 else ""
            note(f"{file}: {count} frames repeat those of {first}, and are read once.{others}")


def _energies(frame: RawFrame) -> list[float]:
    size = unit_size("energy", frame.dialect.stated.get("energy", "eV"))
    values = (frame.info[key] for key in ("energy", "free_energy") if key in frame.info)
    try:
        return [size * energy for value in values for energy in to_floats(value, "").tolist()]
    except ValueError:
        return []  # the frame is refused in its turn


def _same(one: tuple[int, list[float]], other: tuple[int, list[float]] | None) -> bool:
    # A conversion may have kept single precision, and used another value for the Hartree.
    return (
        other is not None
        and one[0] == other[0]
        and any(math.isclose(a, b, rel_tol=2e-7, abs_tol=1e-7) for a in one[1] for b in other[1])
    )
