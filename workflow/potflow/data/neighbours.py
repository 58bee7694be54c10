"""Neighbour lists for any cell."""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from vesin import NeighborList

from potflow.errors import PotflowError
from potflow.structure import Structure

# In Å. No matter is denser, and the pairs of such a cell would fill the memory.
_LEAST_SPACING = 0.3
# In Å. Far beyond this, a count of cells no longer fits in 32 bits.
_FARTHEST = 1e7
_SAME_PLACE = 1e-6


class Pairs(NamedTuple):
    """Each pair once; its reverse is implied.

    `atoms` is (pairs, 2). The vector from i to j is r_j − r_i + shifts · cell.
    """

    atoms: NDArray[np.int32]
    shifts: NDArray[np.int32]


@lru_cache(maxsize=4)
def _finder(cutoff: float, thread: int) -> NeighborList:
    """It writes into buffers of its own, so two callers' threads must not share it."""
    # One thread, as the order of the pairs, and so the last bit of each sum, could depend on more.
    return NeighborList(cutoff=cutoff, full_list=False, n_threads=1)


def find_pairs(structure: Structure, cutoff: float) -> Pairs:
    if not np.isfinite(structure.cell).all():
        raise _impossible(structure, "the cell is not finite. Check where it came from")
    _check_positions(structure)
    if structure.pbc.any():
        _check_cell(structure)
    atoms, shifts, distances = _finder(cutoff, threading.get_ident()).compute(
        structure.positions, structure.cell, structure.pbc, "PSd"
    )
    if len(distances) and distances.min() < _SAME_PLACE:
        first, second = sorted(atoms[distances.argmin()])
        raise _impossible(structure, f"atoms {first} and {second} are in one place. Remove one")
    return Pairs(atoms.astype(np.int32), shifts.astype(np.int32, copy=False))


def _check_positions(structure: Structure) -> None:
    if np.abs(structure.positions).max(initial=0) <= _FARTHEST:
        return
    if not (finite := np.isfinite(structure.positions).all(axis=1)).all():
        cause = f"the position of atom {finite.argmin()} is not finite. Check where it came from"
        raise _impossible(structure, cause)
    raise _impossible(structure, f"an atom is over {_FARTHEST:g} Å away. Check `units`")


def _check_cell(structure: Structure) -> None:
    vectors = structure.cell[structure.pbc]
    lengths = np.linalg.norm(vectors, axis=1)
    if not lengths.all():
        cause = "a periodic direction has no cell vector. Give it one, or make its `pbc` false"
        raise _impossible(structure, cause)
    room = np.sqrt(abs(np.linalg.det(vectors @ vectors.T)))  # a length, an area or a volume
    # A slab or a wire has room for any number of atoms in its open directions.
    atoms = len(structure.numbers) if len(vectors) == 3 else 1
    if room < atoms * _LEAST_SPACING ** len(vectors) or lengths.min() < _LEAST_SPACING:
        raise _impossible(structure, "the cell is too small for its atoms. Check `units`")


def _impossible(structure: Structure, cause: str) -> PotflowError:
    return PotflowError(f"{structure.id}: {cause}. In a dataset, `exclude` can leave it out.")
