"""Which rows go into each batch, and which of a few shapes each batch is padded to."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np

from potflow.data.batches import Part, Shape
from potflow.data.shapes import sizes_for, smallest_fitting
from potflow.data.shuffle import scramble
from potflow.structure import Integers

_STEPS_SURVEYED = 20_000
PREDICTION_SHAPE = Shape(structures=256, atoms=2048, pairs=12_288)


class Schedule(Protocol):
    part: Part

    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> tuple[Integers, Shape]: ...


class Shuffled:
    """Training batches. Batch n depends on the seed and n alone, so a run can start anywhere.

    Each epoch is a new order of the whole part, and a batch that ends one goes on into the next.
    """

    def __init__(self, part: Part, batch_size: int, steps: int, seed: int) -> None:
        self.part = part
        self.batch_size = min(batch_size, len(part))
        self._steps, self._seed = steps, seed
        self._epoch: Callable[[int], Integers] = lru_cache(maxsize=2)(self._order)
        surveyed = [self._size(self._rows(n)) for n in range(min(steps, _STEPS_SURVEYED))]
        self._sizes = sizes_for(np.array(surveyed), repeats=steps / len(surveyed))

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, number: int) -> tuple[Integers, Shape]:
        rows = self._rows(number)
        return rows, Shape(self.batch_size, *smallest_fitting(self._sizes, self._size(rows)))

    def _order(self, epoch: int) -> Integers:
        places = np.arange(len(self.part), dtype=np.uint64)
        return self.part.rows[np.argsort(scramble(places, self._seed, epoch))]

    def _rows(self, number: int) -> Integers:
        epoch, start = divmod(number * self.batch_size, len(self.part))
        rows = self._epoch(epoch)[start : start + self.batch_size]
        if len(rows) < self.batch_size:
            rows = np.concatenate([rows, self._epoch(epoch + 1)[: self.batch_size - len(rows)]])
        return rows

    def _size(self, rows: Integers) -> tuple[int, int]:
        cache = self.part.cache
        return int(cache.atoms[rows].sum()) + 1, max(1, int(cache.pairs[rows].sum()))


class Packed:
    """Prediction batches: every row once, in order, as many at a time as fit one shape.

    The shape does not depend on the data, so a prediction is the same whatever else is asked.
    Only a structure too large for it gets a larger one, by itself.
    """

    def __init__(self, part: Part, shape: Shape = PREDICTION_SHAPE) -> None:
        self.part = part
        self._shape = shape
        self._bounds = _pack((part.atoms, part.pairs), (shape.atoms - 1, shape.pairs), shape)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, number: int) -> tuple[Integers, Shape]:
        rows = self.part.rows[self._bounds[number] : self._bounds[number + 1]]
        cache, shape = self.part.cache, self._shape
        while cache.atoms[rows].sum() >= shape.atoms or cache.pairs[rows].sum() > shape.pairs:
            shape = Shape(shape.structures, 2 * shape.atoms, 2 * shape.pairs)
        return rows, shape


def _pack(sizes: Sequence[Integers], limits: Sequence[int], shape: Shape) -> list[int]:
    totals = [np.concatenate([[0], np.cumsum(size)]) for size in sizes]
    bounds = [0]
    while (start := bounds[-1]) < len(sizes[0]):
        fitting = (
            int(np.searchsorted(total, total[start] + limit, side="right")) - 1
            for total, limit in zip(totals, limits, strict=True)
        )
        bounds.append(max(start + 1, min(start + shape.structures, *fitting)))
    return bounds
