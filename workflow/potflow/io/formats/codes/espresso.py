"""Quantum ESPRESSO's pw.x. Its total energy is the free energy, to which the forces belong."""

from collections.abc import Iterator

import numpy as np
from ase.units import Bohr

from potflow.io.formats.logs import Log, markers
from potflow.io.formats.printed import after, columns
from potflow.io.raw import Dialect, Fault, RawFrame

BANNER = b"  Program PWSCF v"
DIALECT = Dialect(
    "Quantum ESPRESSO",
    stated={"energy": "Ry", "length": "Å", "forces": "Ry/Bohr", "stress": "Ry/Bohr^3"},
)
_MARKERS = markers(
    start=rb"Program PWSCF",
    size=rb"number of atoms/cell",
    alat=rb"celldm\(1\)=",
    axes=rb"crystal axes:",
    sites=rb"site n\. .*\(alat units\)",
    resized=rb"new unit-cell volume",
    cell=rb"CELL_PARAMETERS",
    positions=rb"ATOMIC_POSITIONS",
    energy=rb"!+ +total energy",
    unconverged=rb"convergence NOT achieved",
    forces=rb"Forces acting on atoms",
    stress=rb"total +stress",
    end=rb"JOB DONE",
)


def steps(log: Log) -> Iterator[RawFrame | Fault]:
    size, alat, cell = 0, np.nan, np.full((3, 3), np.nan)
    for kind, line in log.marked(_MARKERS):
        if kind == "start":
            if log.step.has_result:
                log.spoil("the step is cut short, and another run follows it")
            yield from log.finish()
            size, alat, log.running = 0, np.nan, True
        elif kind == "size":
            size = int(after(line))
        elif kind == "alat":
            alat = float(after(line)) * Bohr
        elif kind == "axes":
            yield from log.finish()
            cell = alat * log.floats(_bracketed(log.lines(3)), "the cell")
        elif kind == "resized":
            cell = np.full((3, 3), np.nan)  # so that the old one cannot stand in for the new
        elif kind == "cell":
            yield from log.finish()
            cell = _unit(line, alat) * log.floats(log.lines(3), "the cell")
        elif kind in ("sites", "positions"):
            yield from log.finish()
            rows, log.step.cell = log.lines(size), cell
            if kind == "sites":
                log.atoms(columns(rows, 1, 2), _bracketed(rows), alat)
            elif b"(crystal)" in line:
                log.atoms(columns(rows, 0, 1), columns(rows, 1, 4))
                log.step.positions = log.step.positions @ cell
            else:
                log.atoms(columns(rows, 0, 1), columns(rows, 1, 4), _unit(line, alat))
        elif kind == "energy":
            log.energy(line)
        elif kind == "unconverged":
            log.step.converged = False
        elif kind == "forces":
            while b"force =" not in (first := log.line()):
                pass
            rows = [first, *(log.line() for _ in range(size - 1))]
            log.step.forces = log.floats([row.partition(b"=")[2] for row in rows], "the forces")
        elif kind == "stress":
            log.step.info["stress"] = -log.floats(columns(log.lines(3), 0, 3), "the stress")
        else:
            yield from log.end()


def _bracketed(rows: list[bytes]) -> list[bytes]:
    return [row.rpartition(b"(")[2].partition(b")")[0] for row in rows]


def _unit(header: bytes, alat: float) -> float:
    """In Å."""
    if b"(alat=" in header:
        # It is printed with more digits here than at the start.
        return float(after(header).rstrip(b")")) * Bohr
    for name, size in ((b"(alat)", alat), (b"(bohr)", Bohr), (b"(angstrom)", 1.0)):
        if name in header:
            return size
    raise ValueError("a card gives no known unit of length")
