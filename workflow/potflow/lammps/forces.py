"""A model's answer to LAMMPS, in LAMMPS' units and orders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from ase import units

from potflow.errors import PotflowError
from potflow.lammps.elements import HOW_TO_STATE, UNKNOWN, unseen
from potflow.structure import Floats, Structure

if TYPE_CHECKING:
    from potflow.models.committee import Verdict

# In eV. Both systems measure lengths in Å.
ENERGY_UNITS = {"metal": 1.0, "real": units.kcal / units.mol}
# From Voigt's xx, yy, zz, yz, xz, xy to LAMMPS' xx, yy, zz, xy, xz, yz.
_ORDER = [0, 1, 2, 5, 4, 3]


@dataclass(frozen=True)
class Model:
    """`spread` is whether it is a committee."""

    label: Callable[[Structure], "Verdict"]
    elements: list[int]
    cutoff: float
    spread: bool


@dataclass(frozen=True)
class Forces:
    """`elements` has the atomic number of each type, and `unit` LAMMPS' energy in eV."""

    model: Model
    elements: Sequence[int]
    unit: float

    def __call__(
        self,
        step: int,
        types: bytes,
        positions: bytes,
        sides: list[float],
        tilts: list[float],
        periodic: list[int],
    ) -> tuple[Any, ...]:
        """Energy, atoms' energies, forces, virial, and the fix's vector, as the host takes them."""
        if not types:
            return 0.0, b"", b"", np.zeros(6).tobytes(), [0.0, 0.0] * self.model.spread
        pbc = np.array(periodic, dtype=bool)
        # A shrink-wrapped side can be as good as zero, and the model does not depend on it.
        cell = np.diag(np.where(pbc, sides, 1.0))
        cell[1, 0], cell[2, 0], cell[2, 1] = tilts
        places = np.frombuffer(positions).reshape(-1, 3)
        structure = Structure(f"step {step}", self._numbers(types), places, cell, pbc)
        try:
            mean, energy_std, forces_std = self.model.label(structure)
        except PotflowError as error:
            raise PotflowError(str(error).partition(" In a dataset")[0]) from None
        if mean.stress is None:
            virial = _virial_of_cluster(places, mean.forces)
        else:
            virial = -mean.stress[_ORDER] * np.linalg.det(cell)
        spread = [energy_std, np.linalg.norm(forces_std, axis=1).max()] * self.model.spread
        arrays = ((values / self.unit).tobytes() for values in (mean.energies, mean.forces, virial))
        return mean.energy / self.unit, *arrays, [float(value) / self.unit for value in spread]

    def _numbers(self, types: bytes) -> Any:
        # At each step, as a fix can add atoms or change their types.
        places = np.frombuffer(types, np.int32) - 1
        for place in np.unique(places):
            if (number := self.elements[place]) == UNKNOWN:
                raise PotflowError(
                    f"the mass of atom type {place + 1} tells no element. {HOW_TO_STATE}"
                )
            if number not in self.model.elements:
                cause = unseen(number, self.model.elements)
                raise PotflowError(f"by the mass of atom type {place + 1}, {cause}")
        return np.array(self.elements, np.uint8)[places]


def _virial_of_cluster(places: Floats, forces: Floats) -> Floats:
    # From the centre, as the forces add up to zero only within rounding.
    full = (places - places.mean(axis=0)).T @ forces
    return ((full + full.T) / 2)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
