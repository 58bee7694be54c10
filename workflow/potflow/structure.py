"""One frame with its labels, in eV and Å."""

from dataclasses import dataclass, field

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# The rows and the columns of a symmetric tensor's components, in ASE's order.
VOIGT = ([0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1])


@dataclass(slots=True)
class Structure:
    """A label that the source lacks is None, never zero.

    `id` is `<file>@<frame>`. `positions` and `forces` are (atoms, 3), `cell` has a lattice vector
    in each row, and `stress` is (6,), with ASE's sign and Voigt order.
    """

    id: str
    numbers: NDArray[np.uint8]
    positions: Floats
    cell: Floats = field(default_factory=lambda: np.zeros((3, 3)))
    pbc: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(3, dtype=bool))
    energy: float | None = None
    forces: Floats | None = None
    stress: Floats | None = None
    config_type: str = ""
    charge: float | None = None

    def to_atoms(self) -> Atoms:
        """With its labels as a calculator's results."""
        atoms = Atoms(self.numbers, self.positions, cell=self.cell, pbc=self.pbc)
        atoms.info = remarks_of(self)
        labels = {"energy": self.energy, "forces": self.forces, "stress": self.stress}
        atoms.calc = SinglePointCalculator(atoms, **labels)
        return atoms


def is_marked_isolated(structure: Structure) -> bool:
    """Such a frame is for the dress, and for no part."""
    return structure.config_type.lower().replace("_", "") == "isolatedatom"


def remarks_of(structure: Structure) -> dict[str, str | float]:
    """What it has besides geometry and labels, under the keys of an extxyz file."""
    remarks = {
        "potflow_id": structure.id,
        "config_type": structure.config_type or None,
        "charge": structure.charge,
    }
    return {key: value for key, value in remarks.items() if value is not None}
