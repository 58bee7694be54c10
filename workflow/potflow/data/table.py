"""Many structures as a few arrays: how they are stored, and passed between processes."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from potflow.data.shuffle import scramble
from potflow.files import read_arrays, write_arrays
from potflow.structure import Floats, Integers, Structure


@dataclass
class Table:
    """A row for each structure, or for each atom. Text is UTF-8, and NaN a missing label."""

    ids: NDArray[np.bytes_]
    config_types: NDArray[np.bytes_]
    fingerprints: NDArray[np.uint64]
    atoms: Integers
    origins: NDArray[np.int32]  # the place of the file in its source
    groups: NDArray[np.uint64]  # a hash of the key that a split groups by
    charges: Floats
    cells: Floats
    pbc: NDArray[np.bool_]
    energies: Floats
    stresses: Floats
    has_forces: NDArray[np.bool_]
    numbers: NDArray[np.uint8]
    positions: Floats
    forces: Floats  # only of the structures that have them

    @classmethod
    def of(cls, structures: Sequence[Structure]) -> Self:
        no_stress = np.full(6, np.nan)
        forces = [s.forces for s in structures if s.forces is not None]
        return cls(
            ids=np.array([s.id.encode(errors="backslashreplace") for s in structures]),
            config_types=np.array([s.config_type.encode(errors="replace") for s in structures]),
            fingerprints=np.array([_fingerprint(s) for s in structures], dtype=np.uint64),
            atoms=np.array([len(s.numbers) for s in structures]),
            origins=np.zeros(len(structures), dtype=np.int32),
            groups=np.zeros(len(structures), dtype=np.uint64),
            charges=np.array([s.charge for s in structures], dtype=np.float64),
            cells=np.array([s.cell for s in structures]),
            pbc=np.array([s.pbc for s in structures]),
            energies=np.array([s.energy for s in structures], dtype=np.float64),
            stresses=np.array([no_stress if s.stress is None else s.stress for s in structures]),
            has_forces=np.array([s.forces is not None for s in structures]),
            numbers=np.concatenate([s.numbers for s in structures]),
            positions=np.concatenate([s.positions for s in structures]),
            forces=np.concatenate([np.empty((0, 3)), *forces]),
        )

    @classmethod
    def joined(cls, tables: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(t, f.name) for t in tables]) for f in fields(cls)))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**read_arrays(path))

    def save(self, path: Path) -> None:
        write_arrays(path, vars(self))

    def __len__(self) -> int:
        return len(self.ids)

    def pieces(self, atoms: int) -> Iterator["Table"]:
        """Consecutive tables of about this many atoms each."""
        atom_starts = np.concatenate([[0], np.cumsum(self.atoms)])
        force_starts = np.concatenate([[0], np.cumsum(self.atoms * self.has_forces)])
        starts = np.unique(atom_starts[:-1] // atoms, return_index=True)[1]
        for start, stop in zip(starts, [*starts[1:], len(self)], strict=True):
            of_atoms = slice(atom_starts[start], atom_starts[stop])
            columns = {name: column[start:stop] for name, column in vars(self).items()}
            columns["numbers"] = self.numbers[of_atoms]
            columns["positions"] = self.positions[of_atoms]
            columns["forces"] = self.forces[force_starts[start] : force_starts[stop]]
            yield Table(**columns)

    def __iter__(self) -> Iterator[Structure]:
        atom = force = 0
        for row, size in enumerate(self.atoms.tolist()):
            yield self._structure(row, atom, force)
            atom += size
            force += size * bool(self.has_forces[row])

    def __getitem__(self, row: int) -> Structure:
        before = self.atoms[:row]
        return self._structure(row, int(before.sum()), int(before[self.has_forces[:row]].sum()))

    def _structure(self, row: int, atom: int, force: int) -> Structure:
        """`atom` and `force` are where its rows start."""
        size, energy, charge = int(self.atoms[row]), self.energies[row], self.charges[row]
        return Structure(
            id=self.ids[row].decode(),
            numbers=self.numbers[atom : atom + size],
            positions=self.positions[atom : atom + size],
            cell=self.cells[row],
            pbc=self.pbc[row],
            energy=None if math.isnan(energy) else float(energy),
            forces=self.forces[force : force + size] if self.has_forces[row] else None,
            stress=None if math.isnan(self.stresses[row, 0]) else self.stresses[row],
            config_type=self.config_types[row].decode(),
            charge=None if math.isnan(charge) else float(charge),
        )

    def largest_forces(self) -> Floats:
        """The length of the largest force in each structure, or NaN."""
        largest, sizes = np.full(len(self), np.nan), self.atoms[self.has_forces]
        lengths = np.linalg.norm(self.forces, axis=1)
        largest[self.has_forces] = np.maximum.reduceat(lengths, np.cumsum(sizes) - sizes)
        return largest

    def likenesses(self) -> NDArray[np.uint64]:
        """A hash that copies share, though their atoms are reordered or moved as a whole.

        It rounds to 0.001 Å, so nearly always also where another format has lost some digits.
        """

        def hashed(hashes: NDArray[np.uint64], values: Floats) -> NDArray[np.uint64]:
            # An odd offset, as files hold round numbers, which would lie on the edges.
            for column in np.floor(np.clip(values, -1e12, 1e12).T * 1000 + 0.4142):
                hashes = scramble(hashes ^ column.astype(np.int64).view(np.uint64))
            return hashes

        starts = np.cumsum(self.atoms) - self.atoms
        centres = np.add.reduceat(self.positions, starts) / self.atoms[:, None]
        centred = self.positions - np.repeat(centres, self.atoms, axis=0)
        of_atoms = hashed(scramble(self.numbers.astype(np.uint64)), centred)
        cells = self.cells * self.pbc[:, :, None]
        return hashed(np.add.reduceat(of_atoms, starts), cells.reshape(-1, 9))


def hash64(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little")


def _fingerprint(structure: Structure) -> int:
    """Of the geometry alone, so that neither a file's name nor the choice of label moves it."""
    arrays = (structure.numbers, structure.positions, structure.cell)
    return hash64(b"".join(array.tobytes() for array in arrays))
