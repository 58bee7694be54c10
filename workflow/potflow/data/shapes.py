"""Chooses the few sizes that batches are padded to. Each new size costs a compilation."""

import numpy as np

from potflow.structure import Integers

Size = tuple[int, int]  # atoms with their one of padding, and pairs

# A compilation takes about as long as training on this many atoms and pairs.
_COMPILATION_COST = 3e6
_LEAST_FILL = 0.6
_MOST_SIZES = 8
_GROWTH = 1.5
_HEADROOM = 1.1
# Below this, the time of a call does not depend on its size.
_SMALL = (32, 256)


def rounded_up(size: float) -> int:
    return max(1, -(-int(size) // 16)) * 16


def sizes_for(batches: Integers, repeats: float = 1.0) -> list[Size]:
    """Sizes that hold all of `batches`, (batches, 2), smallest first. Each occurs `repeats` times.

    A size is added while it saves more than it costs, or while much of the room is empty.
    """
    batches = batches[np.argsort(batches.sum(axis=1), kind="stable")]
    # What the first n batches need, for each n.
    needed = -(-np.maximum.accumulate(batches, axis=0) // 16) * 16
    room, places = needed.sum(axis=1), np.arange(len(batches))
    ends = [len(batches) - 1]
    while len(ends) < _MOST_SIZES:
        group = np.searchsorted(ends, places)
        given, before = room[np.take(ends, group)], np.take([-1, *ends], group)
        savings = (places - before) * (given - room)
        worth = repeats * savings.max() > _COMPILATION_COST
        empty = batches.sum() < _LEAST_FILL * given.sum() and given.mean() > sum(_SMALL)
        if not (savings.any() and (worth or empty)):
            break
        ends = sorted([*ends, int(savings.argmax())])
    return [(int(atoms), int(pairs)) for atoms, pairs in needed[ends]]


def smallest_fitting(sizes: list[Size], wanted: Size) -> Size:
    """The first of `sizes` that holds `wanted`, or else the last, grown in steps until it does."""
    size = next((size for size in sizes if _holds(size, wanted)), sizes[-1])
    while not _holds(size, wanted):
        size = rounded_up(_GROWTH * size[0]), rounded_up(_GROWTH * size[1])
    return size


class Ladder:
    """Sizes for batches that are not known ahead, as in MD. It keeps to those already compiled."""

    def __init__(self) -> None:
        self._known: list[Size] = []

    def size_for(self, wanted: Size) -> Size:
        most = 3 * (sum(wanted) + sum(_SMALL))
        fitting = [size for size in self._known if _holds(size, wanted) and sum(size) <= most]
        if fitting:
            return min(fitting, key=sum)
        # Just past a known size the count is drifting, so leave it more room. Far from all of
        # them this is another system, which would pay for that room at every step.
        drifting = any(sum(wanted) / _GROWTH < sum(size) <= most for size in self._known)
        headroom = _GROWTH if drifting else _HEADROOM
        atoms, pairs = (rounded_up(headroom * n + s) for n, s in zip(wanted, _SMALL, strict=True))
        self._known.append((atoms, pairs))
        return atoms, pairs


def _holds(size: Size, wanted: Size) -> bool:
    return size[0] >= wanted[0] and size[1] >= wanted[1]
