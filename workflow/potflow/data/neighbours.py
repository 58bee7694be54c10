"""Neighbour lists for any cell."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from vesin import NeighborList

from potflow.structure import Structure


class Pairs(NamedTuple):
    """Each pair once; its reverse is implied.

    `atoms` is (pairs, 2). The vector from i to j is r_j − r_i + shifts · cell.
    """

    atoms: NDArray[np.int32]
    shifts: NDArray[np.int32]


@lru_cache(maxsize=4)
def _finder(cutoff: float) -> NeighborList:
    # One thread, as the order of the pairs, and so the last bit of each sum, could depend on more.
    return NeighborList(cutoff=cutoff, full_list=False, n_threads=1)


def find_pairs(structure: Structure, cutoff: float) -> Pairs:
    atoms, shifts = _finder(cutoff).compute(
        structure.positions, structure.cell, structure.pbc, "PS"
    )
    return Pairs(atoms.astype(np.int32), shifts.astype(np.int32, copy=False))
