"""Which steps a file of a CP2K run holds, so that files can be joined without being held."""

from array import array
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Callable, Generator
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from potflow.io.formats.cp2k.xyz import frames_of, stamp_of
from potflow.io.member import Kept
from potflow.io.raw import FrameError
from potflow.io.values import parse_floats

Item = TypeVar("Item")

_WINDOW = 8
_MAX_REWINDS = 100


class Steps:
    """Each row has a step, the entry's number in the file, and then its values.

    `damage` is the refusal of the first entry that could not be read.
    """

    def __init__(self, file: Kept, rows: "array[float]", width: int, damage: str | None) -> None:
        self.file, self.damage = file, damage
        table = np.frombuffer(rows).reshape(-1, width)
        table = table[np.argsort(table[:, 0], kind="stable")]
        self.steps, self.numbers = table[:, 0].astype(np.int64), table[:, 1].astype(np.int64)
        self.values = table[:, 2:]
        self.stride = _stride(np.unique(self.steps))

    def rows_of(self, step: int) -> range:
        """In the file's order. There are several where a restart went back."""
        return range(*np.searchsorted(self.steps, (step, step + 1)))

    def skips(self, step: int) -> bool:
        """Whether the step falls between two at which this file was to be printed."""
        return self.stride > 1 and (step - int(self.steps[0])) % self.stride != 0


def _stride(steps: NDArray[np.int64]) -> int:
    # ADD_LAST prints the last step whatever the stride.
    gaps = np.diff(steps[:-1] if len(steps) > 3 else steps)
    # One short gap is more likely a lost frame than a stride.
    return int(np.gcd.reduce(gaps)) if len(gaps) > 1 or gaps.sum() >= 5 else 1


def xyz_steps(file: Kept) -> Steps:
    """The one value is the energy."""
    rows, damage = array("d"), None
    for frame in frames_of(file):
        try:
            stamp = stamp_of(frame)
            rows.extend((stamp.step, frame.number, stamp.energy))
        except FrameError as error:
            damage = damage or str(error)
    return Steps(file, rows, 3, damage)


def cell_steps(file: Kept) -> Steps:
    """The values are the time and the three vectors."""
    rows, damage = array("d"), None
    with file.lines() as lines:
        for number, line in enumerate(lines, 1):
            words = line.removeprefix(BOM_UTF8).split()
            if not words or words[0].startswith(b"#"):
                continue
            try:
                # The volume comes last, so it vouches that the cell was not cut.
                if len(words) != 12 or not words[0].isdigit() or len(words[0]) > 12:
                    raise ValueError("not a step, a time, three vectors and a volume. Mend it")
                time = b"nan" if b"*" in words[1] else words[1]
                rows.extend((int(words[0]), number, *parse_floats([time, *words[2:11]], "it")))
            except ValueError as error:
                damage = damage or f"{file.name}, line {number}: {error}."
    return Steps(file, rows, 12, damage)


class Cursor(Generic[Item]):
    """A stream's items by their number. To go back more than a few, it starts again."""

    def __init__(self, file: Kept, items_of: Callable[[Kept], Generator[Item]]) -> None:
        self._file, self._items_of = file, items_of
        self._items = items_of(file)
        self._recent: deque[Item] = deque(maxlen=_WINDOW)
        self._taken = self._rewinds = 0

    def __getitem__(self, number: int) -> Item:
        if number < self._taken - len(self._recent):
            self._rewinds += 1
            if self._rewinds > _MAX_REWINDS:
                raise FrameError(
                    f"{self._file.name}: its steps are in another order than the positions'. "
                    "Sort them."
                )
            self.close()
        while self._taken <= number:
            if (item := next(self._items, None)) is None:
                raise FrameError(f"{self._file.name}: changed while it was read. Read it again.")
            self._recent.append(item)
            self._taken += 1
        return self._recent[number - self._taken]

    def close(self) -> None:
        self._items.close()
        self._items, self._taken = self._items_of(self._file), 0
        self._recent.clear()
