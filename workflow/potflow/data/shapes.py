"""Chooses the few sizes that batches are padded to. Each new size costs a compilation."""

import numpy as np

from potflow.data.layouts import LIST, Layout, Size, as_size
from potflow.structure import Integers

# A compilation takes about as long as training on this much of a layout's work.
_COMPILATION_COST = 3e6
_LEAST_FILL = 0.6
_MOST_SIZES = 8
_GROWTH = 1.5
_HEADROOM = 1.1


def sizes_for(batches: Integers, repeats: float = 1.0, layout: Layout = LIST) -> list[Size]:
    """Sizes that hold all of `batches`, (batches, 2), smallest first. Each occurs `repeats` times.

    A size is added while it saves more than it costs, or while much of the room is empty.
    """
    batches = batches[np.argsort(layout.work(batches), kind="stable")]
    # What the first n batches need, for each n.
    needed = layout.rounded(np.maximum.accumulate(batches, axis=0))
    room, places = layout.work(needed), np.arange(len(batches))
    used, ends = layout.work(batches).sum(), [len(batches) - 1]
    while len(ends) < _MOST_SIZES:
        group = np.searchsorted(ends, places)
        given, before = room[np.take(ends, group)], np.take([-1, *ends], group)
        savings = (places - before) * (given - room)
        worth = repeats * savings.max() > _COMPILATION_COST
        empty = used < _LEAST_FILL * given.sum() and given.mean() > layout.work(layout.small)
        if not (savings.any() and (worth or empty)):
            break
        ends = sorted([*ends, int(savings.argmax())])
    return [as_size(size) for size in needed[ends]]


def smallest_fitting(sizes: list[Size], wanted: Size, layout: Layout = LIST) -> Size:
    """The first of `sizes` that holds `wanted`, or else the last, grown in steps until it does."""
    size = next((size for size in sizes if _holds(size, wanted)), sizes[-1])
    while not _holds(size, wanted):
        size = as_size(layout.rounded(np.ceil(_GROWTH * np.array(size))))
    return size


class Ladder:
    """Sizes for batches that are not known ahead, as in MD. It keeps to those already compiled."""

    def __init__(self, layout: Layout = LIST) -> None:
        self._layout = layout
        self._known: list[Size] = []

    def size_for(self, wanted: Size) -> Size:
        work = self._layout.work
        most = 3 * (work(wanted) + work(self._layout.small))
        fitting = [size for size in self._known if _holds(size, wanted) and work(size) <= most]
        if fitting:
            return min(fitting, key=work)
        # Just past a known size the count is drifting, so leave it more room. Far from all of
        # them this is another system, which would pay for that room at every step.
        drifting = any(work(wanted) / _GROWTH < work(size) <= most for size in self._known)
        same_atoms = all(size[0] == wanted[0] for size in self._known)
        size = self._layout.roomy(wanted, _GROWTH if drifting else _HEADROOM, same_atoms)
        self._known.append(size)
        return size


def _holds(size: Size, wanted: Size) -> bool:
    return size[0] >= wanted[0] and size[1] >= wanted[1]
