"""VASP's OUTCAR. A frame is an ionic step of DFT."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from potflow.errors import note
from potflow.io.formats.logs import Log, Step, markers, read_log
from potflow.io.formats.printed import after, element_of, numbers_in
from potflow.io.formats.vasp import UNITS, has_converged, note_learned
from potflow.io.limits import MAX_ATOMS
from potflow.io.member import Member
from potflow.io.raw import Dialect, Fault, RawFrame
from potflow.structure import Floats

_DIALECT = Dialect("VASP OUTCAR", stated=UNITS, twins=True)
_BANNER = re.compile(
    rb"^(?:\xef\xbb\xbf)? ?vasp\.\d.*\n\s*(?:executed on|INCAR:|POTCAR:)", re.MULTILINE
)
_MARKERS = markers(
    start=rb"vasp\.\d",
    potcar=rb"POTCAR:",
    counts=rb"ions per type",
    size=rb"number of dos .*NIONS",
    setting=rb"NELM +=\s*\d+;|EDIFF += .*stopping|ISIF += .*stress|NWRITE += .*write-flag",
    iteration=rb"-++ *(?:Iteration|Ionic step)",
    change=rb"total energy-change",
    unconverged=rb"-++ aborting loop.*(?:not reached|unconverged|hard stop)",
    stress=rb"in kB",
    cell=rb"direct lattice vectors",
    forces=rb"POSITION +TOTAL-FORCE",
    learned=rb"ML FREE ENERGIE",
    energies=rb"FREE ENERGIE OF THE ION-ELECTRON",
    end=rb"General timing and accounting",
)
_VOIGT = [0, 1, 2, 4, 5, 3]  # from XX YY ZZ XY YZ ZX


@dataclass
class _Run:
    potcars: list[bytes] = field(default_factory=list)
    settings: dict[str, float] = field(default_factory=dict)
    size: int = 0
    numbers: np.ndarray | None = None
    cell: Floats | None = None
    iterations: int = 0
    change: float = np.inf


def recognises(member: Member) -> bool:
    return b"vasp." in member.head[:4096] and bool(_BANNER.search(member.head, 0, 4096))


def read(member: Member) -> Iterator[RawFrame | Fault]:
    return read_log(member, _DIALECT, _steps)


def _steps(log: Log) -> Iterator[RawFrame | Fault]:
    run, learned, unprinted = _Run(), 0, 0
    for kind, line in log.marked(_MARKERS):
        if kind == "start":
            if run.iterations and log.running:
                log.spoil("the step is cut short, and another run follows it")
                log.step.info["energy"] = np.nan
            yield from log.finish()
            run, log.running = _Run(), True
        elif kind == "learned":
            log.step, log.running, learned = Step(), False, learned + 1
        elif kind == "energies":
            _complete(log, run)
            if log.step.positions is None and run.settings.get("NWRITE", 2) < 2:
                # It keeps its number, which it shares with the same step in vasprun.xml.
                log.step, log.number, unprinted = Step(), log.number + 1, unprinted + 1
            yield from log.end()
        elif kind == "end":
            if log.step.forces is not None and run.iterations:
                yield from log.finish()
            log.step, log.running = Step(), False
        elif kind in ("potcar", "counts", "size", "setting"):
            _read_header(kind, line, run)
        else:
            _read_step(kind, line, log, run)
    note_learned(log.name, learned)
    if unprinted:
        note(f"{log.name}: {unprinted} steps have no positions (NWRITE). vasprun.xml has them.")


def _read_header(kind: str, line: bytes, run: _Run) -> None:
    if kind == "potcar":
        run.potcars.append(line.split()[2])
    elif kind == "size":
        run.size = int(after(line.partition(b"NIONS")[2]))
    elif kind == "setting":
        name = line.split()[0].decode()
        run.settings[name] = numbers_in(after(line).partition(b";")[0], 1, name).item()
    else:
        run.numbers = _numbers(run.potcars, line.partition(b"=")[2].rstrip(), run.size)
        run.size = len(run.numbers)


def _numbers(potcars: list[bytes], text: bytes, size: int) -> np.ndarray:
    counts = [int(word) for word in text.split()]
    size = size or sum(counts)
    if sum(counts) != size:  # from 1,000 on, they fill their four columns
        ends = range(len(text), 3, -4)
        counts = [int(word) for end in reversed(ends) if (word := text[end - 4 : end].strip())]
    if not 0 < size <= MAX_ATOMS:
        raise ValueError(f"it has {size:,} atoms, not 1 to {MAX_ATOMS:,}")
    if sum(counts) != size:
        raise ValueError(
            "`ions per type` does not add up to NIONS. Some versions print only ten types, "
            "and then only vasprun.xml can be read"
        )
    # All are listed, and then each again. An element may have several, so none is merged.
    first, again = potcars[: len(potcars) // 2], potcars[len(potcars) // 2 :]
    if first != again or len(first) < len(counts):
        raise ValueError(f"its POTCAR lines do not name the {len(counts)} types of ion twice")
    return np.repeat([element_of(name) for name in first[: len(counts)]], counts)


def _read_step(kind: str, line: bytes, log: Log, run: _Run) -> None:
    if kind == "iteration":
        log.running = True
        if match := re.search(rb"\( *(\d+)\)", line):
            run.iterations = int(match[1])
            if run.iterations == 1:
                if log.step.forces is not None:
                    raise ValueError("a step has forces but no energy")
                log.step = Step()
    elif kind == "change":
        try:
            changes = numbers_in(re.sub(rb"[()]", b" ", line.partition(b":")[2]), 2, "")
            run.change = np.abs(changes).max()
        except ValueError:
            run.change = np.inf
    elif kind == "unconverged":
        log.step.converged = False
    elif kind == "stress":
        text = line.partition(b"kB")[2]
        try:
            log.step.info["stress"] = -numbers_in(text, 6, "the stress")[_VOIGT]
        except ValueError as error:
            # Stars are refused later, and only if the stress is used.
            log.step.info["stress"] = b"****"
            if b"**" not in text:
                log.spoil(error)
    elif kind == "cell":
        run.cell = log.step.cell = log.floats(log.lines(3), "the cell", 6)[:, :3]
    else:
        if run.numbers is None:
            raise ValueError("it has no line `ions per type`")
        log.running = True
        width = 3 + 3 * line.count(b"FORCE")  # some builds add the forces without dispersion
        table = log.floats(log.lines(run.size, skip=1), "the positions and forces", width)
        log.step.numbers = run.numbers
        log.step.positions, log.step.forces = table[:, :3], table[:, 3:6]


def _complete(log: Log, run: _Run) -> None:
    step = log.step
    free, zero = log.lines(3, skip=1)[::2]
    log.energy(free.partition(b"TOTEN")[2], key="free_energy")
    log.energy(zero.partition(b"sigma->0")[2])
    nelm, ediff = run.settings.get("NELM", 60), run.settings.get("EDIFF", 1e-4)  # VASP's defaults
    step.converged &= has_converged(run.iterations, nelm, run.change, ediff)
    if step.cell is None and run.settings.get("ISIF", 3) < 3:
        step.cell = run.cell
    if step.cell is None:
        log.spoil("its cell is not printed")
    run.iterations, run.change = 0, np.inf
