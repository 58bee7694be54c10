"""ORCA's output."""

from collections.abc import Iterator

from potflow.io.formats.logs import Log, markers
from potflow.io.formats.printed import columns
from potflow.io.raw import Dialect, Fault, RawFrame

BANNER = b"* O   R   C   A *"
DIALECT = Dialect("ORCA", stated={"energy": "Ha", "length": "Å", "forces": "Ha/Bohr"})
_MARKERS = markers(
    positions=rb"CARTESIAN COORDINATES \(ANGSTROEM\)",
    charge=rb"Total Charge +Charge +\.\.\.\.",
    unconverged=rb"\* +SCF NOT CONVERGED",
    converged=rb"\* +SCF CONVERGED",
    energy=rb"FINAL SINGLE POINT ENERGY",
    gradient=rb"CARTESIAN GRADIENT",
    mp2=rb"The final MP2 gradient",
    end=rb"\*+ORCA TERMINATED NORMALLY|ORCA finished by error termination in SCF",
)


def steps(log: Log) -> Iterator[RawFrame | Fault]:
    for kind, line in log.marked(_MARKERS):
        log.running = True
        if kind == "positions":
            yield from log.finish()
            rows = log.table(skip=1)
            if any(b":" in row for row in rows):
                log.spoil("it has ghost atoms, which change its energy")
            log.atoms(columns(rows, 0, 1), columns(rows, 1))
        elif kind == "charge":
            log.step.info["charge"] = int(line.split()[-1])
        elif kind in ("unconverged", "converged"):
            log.step.converged = kind == "converged"
        elif kind == "energy":
            if "energy" in log.step.info:
                log.spoil("a second energy follows, with no positions of its own")
            log.energy(line, b"ENERGY")
            log.step.converged &= b"not fully converged" not in line
        elif kind in ("gradient", "mp2"):
            rows = [row.partition(b":")[2] for row in log.table(skip=int(kind == "gradient"))]
            log.step.forces = -log.floats(rows, "the gradient")
        else:
            yield from log.end()
