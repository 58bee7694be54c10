"""NWChem's output, of DFT and Hartree–Fock in Gaussian basis sets."""

from collections.abc import Iterator

from ase.units import Bohr

from potflow.io.formats.logs import Log, Step, markers
from potflow.io.formats.printed import columns
from potflow.io.raw import Dialect, Fault, RawFrame

BANNER = b"Northwest Computational Chemistry Package"
DIALECT = Dialect("NWChem", stated={"energy": "Ha", "length": "Å", "forces": "Ha/Bohr"})
_MARKERS = markers(
    positions=rb"Output coordinates in",
    energy=rb"Total (?:DFT|SCF) energy =",
    unconverged=rb"Calculation failed to converge",
    gradient=rb"(?:DFT|RHF|UHF|ROHF) ENERGY GRADIENTS",
    unknown=rb"\* +NWPW |Total (?:MP2|CCSD)\S* energy|\S+ total energy / hartree"
    rb"|Excited state energy",
    end=rb"Total times +cpu",
)


def steps(log: Log) -> Iterator[RawFrame | Fault]:
    for kind, line in log.marked(_MARKERS):
        log.running = True
        if kind == "positions" or (kind == "energy" and "energy" in log.step.info):
            yield from _finish(log)
        if kind == "positions":
            scale = float(line.partition(b"scale by")[2].split()[0]) * Bohr
            rows = log.table(skip=3)
            log.atoms(columns(rows, 1, 2), columns(rows, 3), scale)
            _check_ghosts(log, rows)
        elif kind == "energy":
            log.energy(line)
        elif kind == "unconverged":
            log.step.converged = False
        elif kind == "gradient":
            rows = log.table(skip=3)
            log.atoms(columns(rows, 1, 2), columns(rows, 2, 5), Bohr)
            log.step.forces = -log.floats(columns(rows, 5), "the gradient")
            _check_ghosts(log, rows)
        elif kind == "unknown":
            raise ValueError("only DFT and Hartree–Fock in Gaussian basis sets are read")
        else:
            yield from _finish(log)
            log.running = False


def _finish(log: Log) -> Iterator[RawFrame | Fault]:
    if log.step.positions is None:  # a trial of a line search
        log.step = Step()
    return log.finish()


def _check_ghosts(log: Log, rows: list[bytes]) -> None:
    if any(tag.lower().startswith(b"bq") for tag in columns(rows, 1, 2)):
        log.spoil("it has ghost atoms, which change its energy")
