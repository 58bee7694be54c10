"""CASTEP's .castep file, in its default units."""

from collections.abc import Iterator

import numpy as np

from potflow.io.formats.logs import Log, markers
from potflow.io.formats.printed import after, columns
from potflow.io.raw import Dialect, Fault, RawFrame

BANNER = b"CCC   AA    SSS  TTTTT  EEEEE  PPPP"
DIALECT = Dialect(
    "CASTEP", stated={"energy": "eV", "length": "Å", "forces": "eV/Å", "stress": "GPa"}
)
_MARKERS = markers(
    size=rb"Total number of ions in cell",
    cell=rb"Real Lattice",
    positions=rb"x +Element +Atom +Fractional coordinates",
    total=rb"Final energy|Dispersion corrected final energy",
    free=rb"Final free energy|Dispersion corrected final free energy",
    zero=rb"NB (?:dispersion corrected )?est\. 0K energy",
    unconverged=rb"\*Warning\* max\. SCF cycles performed",
    forces=rb"\*++ (?:\w+ ){0,2}Forces \*",
    stress=rb"\*++ (?:Symmetrised )?Stress Tensor \*",
    end=rb"Total time +=",
)


def steps(log: Log) -> Iterator[RawFrame | Fault]:
    size, cell = 0, np.full((3, 3), np.nan)
    for kind, line in log.marked(_MARKERS):
        log.running = True
        if kind == "size":
            size = int(after(line))
        elif kind == "cell":
            _check_unit(line, b"Lattice(A)")
            cell = log.floats(columns(log.lines(3), 0, 3), "the cell")
        elif kind == "positions":
            rows = log.lines(size, skip=2)
            printed = columns(rows, 3, 6)
            # A relaxation prints its last geometry again, and only then the forces.
            if not np.array_equal(log.floats(printed, "the positions") @ cell, log.step.positions):
                yield from log.finish()
                log.atoms(columns(rows, 1, 2), printed)
                log.step.cell, log.step.positions = cell, log.step.positions @ cell
        elif kind in ("total", "free", "zero"):
            _check_unit(line, b" eV")
            if kind == "total":
                log.step.forces = None  # of an earlier cycle at this geometry
                log.step.info.pop("stress", None)
            log.energy(line, key="free_energy" if kind == "free" else "energy")
        elif kind == "unconverged":
            log.step.converged = False
        elif kind == "forces":
            _check_unit(log.lines(5)[1], b"(eV/A)")
            rows = log.lines(size)
            # A fixed atom is printed with a force of zero, which is no label.
            if not any(b"cons'd" in row for row in rows):
                log.step.forces = log.floats(columns(rows, 3, -1), "the forces")
        elif kind == "stress":
            _check_unit(log.lines(5)[1], b"(GPa)")
            log.step.info["stress"] = log.floats(columns(log.lines(3), 2, -1), "the stress")
        else:
            yield from log.end()


def _check_unit(line: bytes, unit: bytes) -> None:
    if unit not in line:
        raise ValueError(
            f"only the default units are read, and this is not {unit.decode().strip()}"
        )
