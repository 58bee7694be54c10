"""Makes a frame of what CP2K's files say of one structure."""

from functools import lru_cache
from typing import Any

from potflow.io.formats.cp2k.log import Evaluation
from potflow.io.formats.cp2k.setup import Setup
from potflow.io.formats.fixed import has_fixed_components
from potflow.io.raw import Dialect, RawFrame
from potflow.io.remarks import Remarks
from potflow.structure import Floats

_FIXED_ATOMS = (
    "has components of force of exactly zero, as CP2K prints for fixed atoms. That is not their "
    "force, so the frame's forces are left out. To have them, compute it without FIXED_ATOMS"
)
_ROUGH_CELL = (
    "has its cell from a log that gives three decimals, so it may be off by 0.0005 Å. For more "
    "digits in a run, print MOTION/PRINT/CELL"
)
_TWO_PERIODICITIES = "has one periodicity for CELL and another for POISSON. POISSON's is used"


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
    if forces is not None and has_fixed_components(forces, frame.positions):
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
