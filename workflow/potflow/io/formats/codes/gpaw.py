"""GPAW's text log."""

from collections.abc import Iterator

from potflow.io.formats.logs import Log, markers
from potflow.io.formats.printed import after, columns
from potflow.io.raw import Dialect, Fault, RawFrame

BANNER = b"  ___ ___ ___ _ _ _"
DIALECT = Dialect(
    "GPAW", stated={"energy": "eV", "length": "Å", "forces": "eV/Å", "stress": "eV/Å^3"}
)
_MARKERS = markers(
    positions=rb"Positions:\s*$",
    cell=rb"Unit cell:\s*$",
    free=rb"Free energy: ",
    zero=rb"(?:Extrapolated|Zero Kelvin): ",
    unconverged=rb"Did not converge",
    dispersion=rb"vdW correction: ",
    forces=rb"Forces in eV/Ang:",
    stress=rb"Stress tensor:",
    end=rb"Timing: +incl",
)


def steps(log: Log) -> Iterator[RawFrame | Fault]:
    for kind, line in log.marked(_MARKERS):
        log.running, step = True, log.step
        if kind == "positions":
            yield from log.finish()
            rows = log.table()
            log.atoms(columns(rows, 1, 2), columns(rows, 2, 5))
        elif kind == "cell":
            rows = log.table(skip=1)[-3:]
            step.cell = log.floats(columns(rows, 3, 6), "the cell")
            step.pbc = [[b"no", b"yes"].index(word) == 1 for word in columns(rows, 2, 3)]
        elif kind in ("free", "zero"):
            if step.cell is None:
                log.spoil("its cell is not printed")
            log.energy(line, b":", "free_energy" if kind == "free" else "energy")
        elif kind == "unconverged":
            step.converged = False
        elif kind == "dispersion":
            # Corrected forces follow, but no corrected stress.
            shift = log.floats([after(line, b":")], "the energy", 1).item()
            step.info = {key: value + shift for key, value in step.info.items() if key != "stress"}
            step.forces = None
        elif kind == "forces":
            rows = log.lines(0 if step.numbers is None else len(step.numbers))
            step.forces = log.floats(columns(rows, 2), "the forces")
        elif kind == "stress":
            step.info["stress"] = log.floats(log.lines(3), "the stress")
        else:
            yield from log.end()
