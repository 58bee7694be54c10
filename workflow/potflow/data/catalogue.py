"""What is known of each structure without reading its atoms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from ase.data import chemical_symbols
from numpy.typing import NDArray

from potflow.data.table import Table
from potflow.files import read_arrays, write_arrays
from potflow.structure import Floats, Integers

_FILE = "catalogue.npz"


@dataclass
class Catalogue:
    """A structure's row here is its row everywhere. `counts` is (structures, elements)."""

    ids: NDArray[np.bytes_]
    fingerprints: NDArray[np.uint64]
    likenesses: NDArray[np.uint64]
    origins: NDArray[np.int32]
    groups: NDArray[np.uint64]
    energies: Floats
    largest_forces: Floats
    elements: Integers
    counts: NDArray[np.int32]

    @classmethod
    def of(cls, table: Table) -> Self:
        elements, columns = np.unique(table.numbers, return_inverse=True)
        counts = np.zeros((len(table), len(elements)), dtype=np.int32)
        np.add.at(counts, (np.repeat(np.arange(len(table)), table.atoms), columns), 1)
        return cls(
            table.ids,
            table.fingerprints,
            table.likenesses(),
            table.origins,
            table.groups,
            table.energies,
            table.largest_forces(),
            elements.astype(np.int64),
            counts,
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        elements = np.unique(np.concatenate([part.elements for part in parts]))
        of_rows = (name for name in vars(parts[0]) if name not in ("elements", "counts"))
        return cls(
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in of_rows},
            elements=elements,
            counts=np.concatenate([part.counts_of(elements.tolist()) for part in parts]),
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**read_arrays(folder / _FILE))

    def save(self, folder: Path) -> None:
        write_arrays(folder / _FILE, vars(self))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def atoms(self) -> Integers:
        return self.counts.sum(axis=1, dtype=np.int64)

    def counts_of(self, elements: Sequence[int]) -> NDArray[np.int32]:
        """(structures, elements): how many atoms of each of `elements`, in their order."""
        counts = np.zeros((len(self), len(elements)), dtype=np.int32)
        _, ours, theirs = np.intersect1d(self.elements, elements, return_indices=True)
        counts[:, theirs] = self.counts[:, ours]
        return counts

    def elements_in(self, rows: Integers) -> list[int]:
        return self.elements[self.counts[rows].any(axis=0)].tolist()

    def made_of(self, elements: Sequence[int]) -> NDArray[np.bool_]:
        """For each structure, whether it has no element but these."""
        return self.counts_of(elements).sum(axis=1) == self.atoms


def symbols(elements: Iterable[int]) -> list[str]:
    return [chemical_symbols[number] for number in elements]
