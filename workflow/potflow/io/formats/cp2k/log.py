"""Streams a CP2K log as its evaluations: each an energy, with the forces and stress after it."""

import re
from codecs import BOM_UTF8
from collections.abc import Generator, Iterable
from dataclasses import dataclass

import numpy as np
from ase.units import Bohr

from potflow.io.formats.cp2k.setup import Setup
from potflow.io.formats.cp2k.tables import Lines, read_atoms, read_forces, read_stress, to_numbers
from potflow.io.member import Kept
from potflow.io.values import as_text
from potflow.structure import Floats
from potflow.units import unit_size

# A space stands for any run of blanks. The name of a group is that of the method that reads it.
_LINES = {
    "start": rb"CP2K\| version",
    "end": rb"[*\s]*+PROGRAM ENDED AT",
    "run_type": rb"GLOBAL\| Run type",
    "ensemble": rb"MD(?:_PAR)?\| Ensemble [Tt]ype",
    "size": rb"- Atoms:",
    "charge": rb"DFT\| Charge(?=\s++\S++\s*+$)",
    "vector": rb"CELL\| Vector [abc] \[angstrom\]:",
    "angle": rb"CELL\| Angle \(.,.\), (?:alpha|beta|gamma) ",
    "lengths": rb"INITIAL CELL LNTHS\[bohr\]",
    "periodicity": rb"(?:CELL|POISSON)\| Periodicity",
    "atoms": rb"MODULE QUICKSTEP: ATOMIC COORDINATES IN (?i:angstrom)",
    "converged": rb"\*++ SCF run converged",
    "unconverged": rb"(?:\*.{0,80}?)?SCF run (?:NOT converged|terminated)|outer SCF loop FAILED",
    "energy": rb"ENERGY\| Total FORCE_EVAL",
    "forces": rb"ATOMIC FORCES in|FORCES\| Atomic forces",
    "stress": rb"(?:NUMERICAL )?STRESS TENSOR \[|STRESS\| (?:Analytical|Numerical) stress tensor",
    "step": rb"MD\| Step number|STEP NUMBER",
}
_LINE = re.compile(
    rb"\s*+(?:%b)"
    % b"|".join(
        b"(?P<%b>%b)" % (name.encode(), pattern.replace(b" ", rb"\s++"))
        for name, pattern in _LINES.items()
    )
)
_ENERGY = re.compile(rb"\(\s*+(\S+?)\s*+\)\s++energy\s++[\[(]([^\])]++)[\])]:?\s++(\S++)\s*\n")
_UNIT = re.compile(rb"\[([^\]]{1,40})\]")


@dataclass(eq=False)
class Evaluation:
    """In the units that the log prints, and with its sign of stress, which is a pressure's.

    `step` is known for MD. `fault` is why the energy or a table could not be read. A run that
    got to no energy has one evaluation without any.
    """

    setup: Setup
    line: int
    energy: float | None = None
    method: str = ""
    converged: bool = True
    forces: Floats | None = None
    pressure: Floats | None = None
    energy_unit: str = "Hartree"
    forces_unit: str = "Hartree/Bohr"
    stress_unit: str = "GPa"
    step: int | None = None
    fault: str | None = None


def evaluations_of(log: Kept) -> Generator[Evaluation]:
    with log.lines() as stream:
        yield from _Reader(stream).evaluations()


class _Reader:
    def __init__(self, stream: Iterable[bytes]) -> None:
        self.lines = Lines(stream)
        self.setup = Setup()
        self.last: Evaluation | None = None
        self.is_converged = True

    def evaluations(self) -> Generator[Evaluation]:
        for line in self.lines:
            if not (match := _LINE.match(line.removeprefix(BOM_UTF8))):
                continue
            name = str(match.lastgroup)
            if name in ("start", "energy") and self.last:
                yield self.last
            try:
                getattr(self, name)(line)
            except ValueError as error:
                at_fault = self.last or self.setup
                at_fault.fault = at_fault.fault or f"at line {self.lines.number}, {error}"
        yield self.last or Evaluation(self.setup, self.lines.number)

    def start(self, line: bytes) -> None:
        # A run before this that got to no energy is a failed attempt, or a repeated header.
        self.setup, self.last, self.is_converged = Setup(), None, True

    def end(self, line: bytes) -> None:
        self.setup.ended = True

    def run_type(self, line: bytes) -> None:
        self.setup.run_type = _last_word(line)

    def ensemble(self, line: bytes) -> None:
        self.setup.ensemble = _last_word(line)

    def size(self, line: bytes) -> None:
        self.setup.size = int(to_numbers(line.split()[-1:], "the count of atoms")[0])

    def charge(self, line: bytes) -> None:
        self.setup.charge = float(to_numbers(line.split()[-1:], "the charge")[0])

    def vector(self, line: bytes) -> None:
        if self.last:
            return
        axis, words = as_text(line.split()[2]), line.partition(b":")[2].replace(b"=", b" ").split()
        if len(words) not in (3, 5) or not line.endswith(b"\n"):
            raise ValueError("a cell's vector is not three numbers and a length. Mend it")
        self.setup.vectors[axis] = to_numbers(words[:3], "the cell")
        if len(words[-1].partition(b".")[2]) > len(words[2].partition(b".")[2]):
            self.setup.lengths[axis] = to_numbers(words[4:], "the cell")[0]

    def angle(self, line: bytes) -> None:
        if not self.last:
            words = line.split()
            self.setup.angles[as_text(words[3])] = to_numbers(words[-1:], "the cell")[0]

    def lengths(self, line: bytes) -> None:
        """Older versions give more digits only here, when MD starts."""
        lengths = to_numbers(line.split()[-3:], "the cell") * Bohr
        self.setup.lengths = dict(zip("abc", lengths, strict=True))

    def periodicity(self, line: bytes) -> None:
        if (axes := _last_word(line)) not in ("NONE", "X", "Y", "Z", "XY", "XZ", "YZ", "XYZ"):
            raise ValueError(f"{axes!r} is no periodicity. Mend it")
        self.setup.periodicity["CELL" if b"CELL|" in line else "POISSON"] = axes

    def atoms(self, line: bytes) -> None:
        if not self.last:
            setup = self.setup
            setup.numbers, setup.positions, setup.has_ghosts = read_atoms(self.lines, setup.size)
            setup.size = len(setup.numbers)

    def converged(self, line: bytes) -> None:
        # Old versions say NOT converged of each inner loop, so the last word counts.
        self.is_converged = True

    def unconverged(self, line: bytes) -> None:
        self.is_converged = False

    def energy(self, line: bytes) -> None:
        self.last = Evaluation(self.setup, self.lines.number, np.nan, converged=self.is_converged)
        self.is_converged = True
        if not (match := _ENERGY.search(line, 0, 400)):
            raise ValueError("the line of the energy is cut or damaged. Copy the log again")
        self.last.method, self.last.energy_unit = as_text(match[1]), _unit(match[2], "Hartree")
        unit_size("energy", self.last.energy_unit)  # one that is not known is a fault of the log
        self.last.energy = float(to_numbers([match[3]], "the energy")[0])

    def forces(self, line: bytes) -> None:
        # A second table after one energy belongs to an energy whose line was lost.
        if self.last and self.last.forces is not None:
            raise ValueError("there are forces with no energy of their own. Mend the log")
        if self.last:
            self.last.forces_unit = _unit_in(line, "Hartree/Bohr")
            self.last.forces = read_forces(self.lines, self.setup.size, b"FORCES|" in line)

    def stress(self, line: bytes) -> None:
        if self.last and self.last.pressure is None:
            self.last.stress_unit = _unit_in(line, "Hartree/Bohr^3")
            self.last.pressure = read_stress(self.lines)

    def step(self, line: bytes) -> None:
        word = line.split()[-1]
        if self.last and self.last.step is None and word.isdigit() and line.endswith(b"\n"):
            self.last.step = int(word[:12])


def _last_word(line: bytes) -> str:
    return as_text(line.split()[-1][:40]).upper()


def _unit(name: bytes, atomic: str) -> str:
    return atomic if name.lower() in (b"a.u.", atomic.lower().encode()) else as_text(name[:40])


def _unit_in(line: bytes, atomic: str) -> str:
    if not (match := _UNIT.search(line, 0, 400)):
        raise ValueError("a table's heading has no unit. Copy the log again")
    return _unit(match[1], atomic)
