"""FHI-aims. The energies are those of the self-consistent cycle."""

from collections.abc import Iterator

from potflow.io.formats.logs import Log, Step, markers
from potflow.io.formats.printed import columns
from potflow.io.raw import Dialect, Fault, RawFrame

BANNER = b"Invoking FHI-aims ..."
DIALECT = Dialect(
    "FHI-aims", stated={"energy": "eV", "length": "Å", "forces": "eV/Å", "stress": "eV/Å^3"}
)
_MARKERS = markers(
    start=rb"Invoking FHI-aims",
    size=rb"\| Number of atoms +:",
    cell=rb"\| Unit cell:",
    given=rb"\| Atomic structure:",
    following=rb"Updated atomic structure:",
    preceding=rb"Atomic structure .*used in the preceding time step",
    cycle=rb"Begin self-consistency loop",
    restart=rb"Self-consistency cycle not yet converged - restarting mixer",
    strained=rb"Components of the stress tensor \(for mathematical background",
    unstrained=rb"Calculation of numerical stress completed",
    unconverged=rb".{0,20}SELF-CONSISTENCY CYCLE DID NOT CONVERGE",
    energies=rb"\| Total energy uncorrected +:",
    forces=rb"Total atomic forces",
    stress=rb"\| +(?:Analytical stress tensor - Symmetrized|Numerical stress tensor)",
    end=rb"Have a nice day",
)


def steps(log: Log) -> Iterator[RawFrame | Fault]:
    size, cell, strained, restarted = 0, None, False, False
    for kind, line in log.marked(_MARKERS):
        if kind in ("strained", "unstrained"):
            # A numerical stress comes from further cycles, in cells that are not printed.
            strained = kind == "strained"
        elif kind == "start":
            if log.step.has_result:
                log.spoil("the step is cut short, and another run follows it")
            yield from log.finish()
            cell, strained, log.running = None, False, True
        elif kind == "end":
            yield from log.end()
        elif kind == "stress":
            rows = columns(log.lines(3, skip=4), 2, 5)
            log.step.info["stress"] = log.floats(rows, "the stress")
        elif strained:
            continue
        elif kind == "size":
            size = int(line.partition(b":")[2])
        elif kind == "cell":
            cell = log.floats(columns(log.lines(3), 1), "the cell")
        elif kind == "given":
            rows = [row.partition(b"Species")[2] for row in log.lines(size, skip=1)]
            log.step = Step(cell=cell)
            log.atoms(columns(rows, 0, 1), columns(rows, 1))
        elif kind in ("following", "preceding"):
            if kind == "following":
                yield from log.finish()
            log.step.cell = cell
            _read_structure(log, size)
        elif kind == "restart":
            restarted = True
        elif kind == "cycle" and restarted:
            # The energy and forces printed before a restart of the mixer are not converged.
            step, restarted = log.step, False
            log.step = Step(step.numbers, step.positions, step.cell)
        elif kind == "cycle" and log.step.has_result:
            yield from log.finish()
        elif kind == "unconverged":
            log.step.converged = False
        elif kind == "energies":
            corrected, free = log.lines(2)
            log.step.converged &= not restarted
            log.energy(corrected.partition(b"Total energy corrected")[2], b":")
            log.energy(free.partition(b"Electronic free energy")[2], b":", "free_energy")
        elif kind == "forces":
            forces = log.floats(columns(log.lines(size), 2), "the forces")
            is_zeroed = b"constraints were applied" in line and not forces.all()
            log.step.forces = None if is_zeroed else forces


def _read_structure(log: Log, size: int) -> None:
    vectors: list[bytes] = []
    atoms: list[bytes] = []
    log.line()
    while len(atoms) < size:
        words = (line := log.line()).split()
        if words[:1] == [b"lattice_vector"]:
            vectors.append(line)
        elif words[:1] == [b"atom"]:
            atoms.append(line)
        elif words and words[0] != b"velocity":
            raise ValueError(f"a structure does not list its {size} atoms")
    if vectors:
        log.step.cell = log.floats(columns(vectors, 1), "the cell")
    log.atoms(columns(atoms, 4, 5), columns(atoms, 1, 4))
