"""Gaussian's log. The energy is that of the highest level, to which the forces belong."""

from collections.abc import Iterator

import numpy as np

from potflow.io.formats.logs import Log, markers
from potflow.io.formats.printed import after, columns
from potflow.io.raw import Dialect, Fault, RawFrame

BANNER = b" Entering Gaussian System"
DIALECT = Dialect("Gaussian", stated={"energy": "Ha", "length": "Å", "forces": "Ha/Bohr"})
_MARKERS = markers(
    charge=rb"Charge = *-?\d+ Multiplicity",
    given=rb"(?:Input|Z-Matrix) orientation:",
    standard=rb"Standard orientation:",
    scf=rb"SCF Done:",
    higher=rb"E2 ?=.*EUMP2|E2\(\S+\) *=|Wavefunction amplitudes converged\. E\(Corr\)"
    rb"|CCSD\(T\)= |Total Energy, E\((?:TD|CIS)",
    unknown=rb"E3 ?=|E4\(|ONIOM: extrapolated|Counterpoise:? corrected|QCISD\(T\)= |ITN= ",
    unconverged=rb">+ Convergence criterion not met|Convergence failure",
    rescued=rb"Quadratic Convergence|Iteration +\d+ +EE=",
    forces=rb"Center +Atomic +Forces \(Hartrees/Bohr\)",
    failed=rb"Error termination",
    end=rb"Normal termination",
)
_RULE = rb" *---"
_DUMMY, _LATTICE = -1, -2


def steps(log: Log) -> Iterator[RawFrame | Fault]:
    charge, is_turned = {}, False
    for kind, line in log.marked(_MARKERS):
        log.running = True
        if kind == "charge":
            charge = {"charge": int(after(line))}
        elif kind in ("given", "standard"):
            if kind == "given" or log.step.has_result or log.step.positions is None:
                yield from log.finish()
                _read_geometry(log)
                log.step.info.update(charge)
                is_turned = kind == "standard"
        elif kind == "scf":
            log.energy(line)
        elif kind == "higher":
            log.energy(line[line.rfind(b"=") :])
        elif kind == "unknown":
            raise ValueError("only SCF, MP2, double-hybrid, CCSD(T) and TD energies are read")
        elif kind in ("unconverged", "rescued"):
            log.step.converged = kind == "rescued"  # SCF=XQC goes on with another method
        elif kind == "forces":
            rows = [row for row in log.table(_RULE, skip=2) if row.split()[0] != b"-2"]
            log.step.forces = log.floats(columns(rows, 2), "the forces")
            if is_turned:
                log.spoil(
                    "its forces are in the input orientation, in which its positions are not "
                    "printed. Run it with NoSymm or Geom=PrintInputOrient"
                )
        else:
            if kind == "failed" and log.step.forces is None:
                log.spoil("the run failed in this step, so its energy may not be the final one")
            yield from log.end()


def _read_geometry(log: Log) -> None:
    rows = log.table(_RULE, skip=4)
    numbers = np.array([int(word) for word in columns(rows, 1, 2)])
    points = log.floats(columns(rows, -3), "the positions")
    is_atom, vectors = ~np.isin(numbers, (_DUMMY, _LATTICE)), points[numbers == _LATTICE]
    log.step.numbers, log.step.positions = numbers[is_atom], points[is_atom]
    log.step.cell = np.vstack([vectors, np.zeros((3, 3))])[:3]
    log.step.pbc = np.arange(3) < len(vectors)
