"""Neighbour lists for any cell."""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from vesin import NeighborList

from potflow.errors import PotflowError
from potflow.io.limits import MAX_NEIGHBOURS
from potflow.structure import Floats, Structure

# In Å. No matter is denser, and the pairs of such a cell would fill the memory.
_LEAST_SPACING = 0.3
# In Å. Far beyond this, a count of cells no longer fits in 32 bits.
_FARTHEST = 1e7
_SAME_PLACE = 1e-6
_MOST_IMAGES = 1e6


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
    _check_crowding(structure, cutoff)
    atoms, shifts, distances = _finder(cutoff, threading.get_ident()).compute(
        structure.positions, structure.cell, structure.pbc, "PSd"
    )
    if len(distances) and distances.min() < _SAME_PLACE:
        first, second = sorted(atoms[distances.argmin()])
        raise _impossible(structure, f"atoms {first} and {second} are in one place. Remove one")
    return Pairs(atoms.astype(np.int32), shifts.astype(np.int32, copy=False))


def lengths_of(structure: Structure, pairs: Pairs) -> Floats:
    first, second = structure.positions[pairs.atoms.T]
    return np.linalg.norm(second - first + pairs.shifts @ structure.cell, axis=1)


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


def _check_crowding(structure: Structure, cutoff: float) -> None:
    """From the fullest of some boxes about a cutoff wide, before any pair is stored."""
    pbc, atoms = structure.pbc, len(structure.numbers)
    if atoms <= MAX_NEIGHBOURS and not pbc.any():
        return
    vectors = structure.cell[pbc]
    # The open directions get vectors a cutoff long, at right angles to the rest.
    open_ones = np.linalg.svd(vectors)[2][len(vectors) :] if pbc.any() else np.eye(3)
    cell = np.concatenate([vectors, cutoff * open_ones])
    inverse = np.linalg.inv(cell)
    heights = 1 / np.linalg.norm(inverse, axis=0)[: len(vectors)]
    images = np.prod(2 * np.ceil(cutoff / heights) + 1)
    if atoms * images <= MAX_NEIGHBOURS:
        return
    if images > _MOST_IMAGES:
        raise _impossible(
            structure, "the cell is too thin or too skewed. Reduce it, or check `units`"
        )
    places = structure.positions @ inverse
    boxes = np.maximum(1, heights // cutoff)
    places[:, : len(vectors)] = places[:, : len(vectors)] % 1 * boxes
    keys = np.floor(places).astype(np.int64) @ np.array([1, 1_000_003, 1_000_036_000_099])
    fullest = np.unique(keys, return_counts=True)[1].max()
    neighbours = fullest * boxes.prod() / abs(np.linalg.det(cell)) * 4 / 3 * np.pi * cutoff**3
    if neighbours > MAX_NEIGHBOURS:
        raise _impossible(
            structure,
            f"an atom has about {neighbours:,.0f} neighbours within {cutoff:g} Å, past the limit "
            f"of {MAX_NEIGHBOURS:,}. Check `units`, the cell and `cutoff`",
        )


def _impossible(structure: Structure, cause: str) -> PotflowError:
    return PotflowError(f"{structure.id}: {cause}. In a dataset, `exclude` can leave it out.")
