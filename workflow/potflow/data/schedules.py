"""Which rows go into each batch, and which of a few shapes each batch is padded to."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Protocol

import numpy as np

from potflow.data.batches import Part
from potflow.data.layouts import LIST, TABLE, Layout, Shape
from potflow.data.shares import room_for, shares_of
from potflow.data.shuffle import scramble
from potflow.structure import Integers

_STEPS_SURVEYED = 20_000
_ROWS_WORTH_A_THREAD = 50_000
_WIDTHS_APART = 8


class Schedule(Protocol):
    part: Part

    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> tuple[Integers, Shape]: ...


class Shuffled:
    """Training batches. Batch n depends on the seed and n alone, so a run can start anywhere.

    Each epoch is a new order of the whole part, and a batch that ends one goes on into the next.
    With several `devices`, the batch is the same, and each device has its own share and shape.
    """

    def __init__(
        self,
        part: Part,
        batch_size: int,
        steps: int,
        seed: int,
        devices: int = 1,
        layout: Layout = LIST,
    ) -> None:
        self.part = part
        self.batch_size = min(batch_size, len(part))
        self._steps, self._devices = steps, devices
        self._epochs = _Epochs(part.rows, seed)
        numbers = range(min(steps, -(-_STEPS_SURVEYED // devices)))
        self.room = room_for(part, map(self.rows, numbers), devices, steps, layout)

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, number: int) -> tuple[Integers, Shape]:
        """The first device's share, which on one device is all."""
        return shares_of(self.part, self.rows(number), self._devices, self.room)[0]

    def rows(self, number: int) -> Integers:
        epoch, start = divmod(number * self.batch_size, len(self.part))
        rows = self._epochs[epoch][start : start + self.batch_size]
        if len(rows) < self.batch_size:
            rows = np.concatenate([rows, self._epochs[epoch + 1][: self.batch_size - len(rows)]])
        return rows


class _Epochs:
    """Each epoch's order. Sorting a large part takes many steps' time, so it is done ahead."""

    def __init__(self, rows: Integers, seed: int) -> None:
        self._rows, self._seed = rows, seed
        self._orders: dict[int, Callable[[], Integers]] = {}
        self._sorter = ThreadPoolExecutor(1, "potflow-shuffle")

    def __getitem__(self, epoch: int) -> Integers:
        # The feed's thread and the trainer's both come here, so the dict is replaced, not changed.
        orders = self._orders
        if epoch not in orders or epoch + 1 not in orders:
            kept = {epoch - 1: orders[epoch - 1]} if epoch - 1 in orders else {}
            orders = kept | {n: orders.get(n) or self._prepared(n) for n in (epoch, epoch + 1)}
            self._orders = orders
        return orders[epoch]()

    def _prepared(self, epoch: int) -> Callable[[], Integers]:
        sort = partial(_order, self._rows, self._seed, epoch)
        if len(self._rows) < _ROWS_WORTH_A_THREAD:
            return cache(sort)
        return self._sorter.submit(sort).result


def _order(rows: Integers, seed: int, epoch: int) -> Integers:
    return rows[np.argsort(scramble(np.arange(len(rows), dtype=np.uint64), seed, epoch))]


class Packed:
    """Prediction batches: every row once, in order, as many at a time as fit one shape.

    The shape does not depend on the data, so a prediction is the same whatever else is asked.
    Only a structure too large for it gets a larger one, by itself. A table is as wide as the
    part needs.
    """

    def __init__(self, part: Part, shape: Shape | None = None, layout: Layout = LIST) -> None:
        shape = shape or layout.for_prediction
        if layout is TABLE:
            width = -(-part.size_of(part.rows, layout)[1] // _WIDTHS_APART) * _WIDTHS_APART
            shape = layout.shape(shape.structures, (shape.atoms, width))
        self.part, self._shape = part, shape
        self._bounds = _pack((part.atoms, part.pairs), (shape.atoms - 1, shape.pairs), shape)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, number: int) -> tuple[Integers, Shape]:
        rows = self.part.rows[self._bounds[number] : self._bounds[number + 1]]
        cache, shape = self.part.cache, self._shape
        while cache.atoms[rows].sum() >= shape.atoms or cache.pairs[rows].sum() > shape.pairs:
            shape = shape._replace(atoms=2 * shape.atoms, pairs=2 * shape.pairs)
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
