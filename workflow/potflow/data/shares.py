"""How a training batch is divided among devices, and what each share is padded to."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from potflow.data.batches import Part
from potflow.data.layouts import LIST, Layout, Shape, Size
from potflow.data.shapes import sizes_for, smallest_fitting
from potflow.structure import Integers


class Room(NamedTuple):
    """What one device's shares need: places for structures, and the few sizes to pad to."""

    structures: int
    sizes: list[Size]
    layout: Layout


def room_for(
    part: Part, batches: Iterable[Integers], devices: int, steps: int, layout: Layout = LIST
) -> Room:
    """For a run of `steps` batches that are like these."""
    shares = [
        (len(rows), *part.size_of(rows, layout))
        for batch in batches
        for rows in _dealt(part, batch, devices)
    ]
    needs = np.array(shares)
    return Room(int(needs[:, 0].max()), sizes_for(needs[:, 1:], steps / len(needs), layout), layout)


def shares_of(
    part: Part, batch: Integers, devices: int, room: Room
) -> list[tuple[Integers, Shape]]:
    """Each device's rows of the batch, which may be none, and their shape."""
    shares = []
    for rows in _dealt(part, batch, devices):
        size = smallest_fitting(room.sizes, part.size_of(rows, room.layout), room.layout)
        shares.append((rows, room.layout.shape(max(room.structures, len(rows)), size)))
    return shares


def _dealt(part: Part, rows: Integers, devices: int) -> list[Integers]:
    """Shares of about equal work, as every device waits for the slowest."""
    if devices == 1:
        return [rows]
    rows = rows[np.argsort(-part.cache.pairs[rows], kind="stable")]
    # There and back, so that no device always gets the larger structure of a round.
    turns = np.arange(len(rows)) % (2 * devices)
    takers = np.minimum(turns, 2 * devices - 1 - turns)
    return [rows[takers == device] for device in range(devices)]
