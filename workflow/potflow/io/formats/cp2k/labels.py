"""Makes a frame of what CP2K's files say of one structure."""

from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np

from potflow.errors import note, warn
from potflow.io.formats.cp2k.log import Evaluation
from potflow.io.formats.cp2k.setup import Setup
from potflow.io.raw import Dialect, RawFrame
from potflow.structure import Floats

_FIXED_ATOMS = (
    "has atoms with a force of exactly zero, as CP2K prints for fixed atoms. That is not their "
    "force, so the frame's forces are left out. To have them, compute it without FIXED_ATOMS"
)
_ROUGH_CELL = (
    "has its cell from a log that gives three decimals, so it may be off by 0.0005 Å. For more "
    "digits in a run, print MOTION/PRINT/CELL"
)
_TWO_PERIODICITIES = "has one periodicity for CELL and another for POISSON. POISSON's is used"


class Remarks:
    """What holds for many frames is said once, of the first, with a count."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[bool, str]] = Counter()
        self._first: dict[tuple[bool, str], str] = {}

    def add(self, where: str, text: str, grave: bool = True) -> None:
        self._counts[grave, text] += 1
        self._first.setdefault((grave, text), where)

    def say(self) -> None:
        for (grave, text), count in self._counts.items():
            more = f" {count} frames are like this." if count > 1 else ""
            (warn if grave else note)(f"{self._first[grave, text]}: {text}.{more}")


@lru_cache(maxsize=64)
def dialect_of(
    energy: str = "Hartree", forces: str = "Hartree/Bohr", stress: str = "GPa"
) -> Dialect:
    stated = {"energy": energy, "length": "Å", "forces": forces, "stress": stress}
    return Dialect("CP2K", stated=stated, needs_cell=True, twins=True)


@lru_cache(maxsize=64)
def _of_molecule(dialect: Dialect) -> Dialect:
    return Dialect(dialect.name, stated=dialect.stated, twins=True)


def add_labels(
    frame: RawFrame, energy: float, forces: Floats | None, logged: Evaluation | None, to: Remarks
) -> None:
    """`energy` is in the unit of `logged`, if given. `forces`, from a file, come before its."""
    info: dict[str, Any] = {"energy": energy}
    if logged:
        unit = logged.forces_unit if forces is None else "Hartree/Bohr"
        frame.dialect = dialect_of(logged.energy_unit, unit, logged.stress_unit)
        forces = logged.forces if forces is None else forces
        # This is the potential part alone, in MD too. CP2K's sign is that of a pressure.
        if logged.pressure is not None:
            info["stress"] = -logged.pressure
    frame.info = info
    if forces is not None and _has_fixed_atoms(forces):
        to.add(frame.where, _FIXED_ATOMS)
    elif forces is not None:
        frame.arrays = {"forces": forces}


def add_setup(frame: RawFrame, setup: Setup, with_cell: bool, to: Remarks) -> None:
    """`with_cell` if the frame is known to have the cell that the run started with."""
    if setup.charge is not None:
        frame.info = {**frame.info, "charge": setup.charge}
    if len(set(setup.periodicity.values())) > 1:
        to.add(frame.where, _TWO_PERIODICITIES, grave=False)
    if not any(setup.pbc):
        # The box is only where the density was solved for.
        frame.cell, frame.dialect = None, _of_molecule(frame.dialect)
        return
    if frame.cell is None and with_cell and setup.cell is not None:
        frame.cell = setup.cell
        if setup.cell_is_rough:
            to.add(frame.where, _ROUGH_CELL, grave=False)
    if frame.cell is not None:
        frame.pbc = setup.pbc


def _has_fixed_atoms(forces: Floats) -> bool:
    # A symmetry that leaves one atom no force leaves no net force either.
    unbalanced = np.abs(forces.sum(axis=0)).max() > 1e-5
    return bool(unbalanced and not forces.any(axis=1).all() and forces.all(axis=1).sum() > 1)
