"""Records as flat arrays, padded to a given shape."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from potflow.data.cache import Cache
from potflow.data.catalogue import symbols
from potflow.data.dress import Dress
from potflow.errors import PotflowError
from potflow.structure import Integers


class Shape(NamedTuple):
    """Room in a batch. A pair counts once, and one atom is always padding."""

    structures: int
    atoms: int
    pairs: int


class Batch(NamedTuple):
    """NumPy arrays on the host, and tensors in a compiled function.

    Padding atoms belong to one structure past the last, and padding pairs join the last atom to
    itself at a distance beyond the cutoff.
    """

    species: Any  # (atoms,) places in the model's list of elements
    owners: Any  # (atoms,) the structure of each atom
    first: Any  # (pairs,) each pair once
    second: Any  # (pairs,)
    vectors: Any  # (pairs, 3) from first to second, in Å
    energies: Any  # (structures,) labels less the dress, in eV
    weights: Any  # (structures,) 1, or 0 for padding


@dataclass(frozen=True)
class Part:
    """Some rows of a cache."""

    cache: Cache
    rows: Integers

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def atoms(self) -> Integers:
        return self.cache.atoms[self.rows]

    @property
    def pairs(self) -> Integers:
        return self.cache.pairs[self.rows]

    def made_of(self, elements: list[int]) -> "Part":
        """Without the structures that have any other element."""
        return Part(self.cache, self.rows[self.cache.catalogue.made_of(elements)[self.rows]])


class Batcher:
    """Makes batches of a cache's rows, for a model with this dress."""

    def __init__(self, cache: Cache, dress: Dress) -> None:
        self._cache = cache
        self._residuals = dress.residuals(cache.catalogue)
        self._species = np.full(256, -1, dtype=np.int32)
        self._species[dress.elements] = np.arange(len(dress.elements))

    def __call__(self, rows: Integers, shape: Shape) -> Batch:
        records = self._cache.read(rows)
        atoms, pairs = self._cache.atoms[rows], self._cache.pairs[rows]
        numbers = records["numbers"]
        species = self._species[numbers]
        if (species < 0).any():
            unseen = ", ".join(symbols(np.unique(numbers[species < 0])))
            raise PotflowError(f"the model has not seen {unseen}. Train one on data that has it.")

        ends = records["pairs"].reshape(-1, 2)
        starts = np.repeat(np.cumsum(atoms) - atoms, pairs)
        first, second = ends[:, 0] + starts, ends[:, 1] + starts
        # In float64, so that a structure far from the origin loses nothing.
        positions = records["positions"].reshape(-1, 3)
        vectors = positions.take(second, axis=0) - positions.take(first, axis=0)
        shifted = records.has("shifts")
        if shifted.any():
            cells = np.repeat(records["cell"].reshape(-1, 3, 3)[shifted], pairs[shifted], axis=0)
            shifts = records["shifts"].reshape(-1, 3)
            vectors[np.repeat(shifted, pairs)] += np.einsum("pa,pax->px", shifts, cells)

        owners = np.repeat(np.arange(len(rows)), atoms)
        return Batch(
            species=_padded(species, shape.atoms, 0, np.int32),
            owners=_padded(owners, shape.atoms, shape.structures, np.int32),
            first=_padded(first, shape.pairs, shape.atoms - 1, np.int32),
            second=_padded(second, shape.pairs, shape.atoms - 1, np.int32),
            vectors=_padded(vectors, shape.pairs, self._cache.cutoff, np.float32),
            energies=_padded(self._residuals[rows], shape.structures, 0, np.float32),
            weights=_padded(np.ones(len(rows)), shape.structures, 0, np.float32),
        )


def _padded(values: Any, length: int, fill: float, dtype: type) -> Any:
    padded: Any = np.empty((length, *values.shape[1:]), dtype)
    padded[: len(values)] = values
    padded[len(values) :] = fill
    return padded
