"""VASP's vasprun.xml. A frame is an ionic step of DFT."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from potflow.io.formats.logs import SKIP, bad_step, cut_short, no_steps
from potflow.io.formats.printed import element_of, numbers_in, rows_in
from potflow.io.formats.vasp import UNITS, has_converged, note_learned
from potflow.io.formats.xml_parts import parts_of
from potflow.io.member import Member
from potflow.io.raw import Dialect, Fault, FrameError, RawFrame, at
from potflow.structure import Floats

_DIALECT = Dialect("vasprun.xml", stated=UNITS, twins=True)
_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:\?xml|modeling|!DOCTYPE modeling)")
_BULKY = frozenset(
    ("eigenvalues", "eigenvalues_kpoints_opt", "dos", "projected", "projected_kpoints_opt")
) | {"dielectricfunction", "dynmat", "kpoints"}
_CLIPPED = {b"X": b"Xe", b"r": b"Zr"}  # as some versions write them
_KBAR = 1 / 1602.17733  # in eV/Å³, with the charge of the electron that VASP uses


class _Settings(NamedTuple):
    nelm: float
    ediff: float
    pstress: float


def recognises(member: Member) -> bool:
    return bool(_START.match(member.head)) and b"<modeling>" in member.head[:4096]


def read(member: Member) -> Iterator[RawFrame | Fault]:
    file, number, learned = member.name, 0, 0
    settings = numbers = None
    try:
        for part in parts_of(member.lines(), _BULKY):
            if part.tag == "parameters":
                settings = _settings(part)
            elif part.tag == "atominfo":
                names = map(_text, part.iterfind("array[@name='atoms']/set/rc/c[1]"))
                numbers = np.array([element_of(_CLIPPED.get(name, name)) for name in names])
            elif part.tag == "calculation" and part.find("scstep") is not None:
                if settings is None or numbers is None:
                    raise ValueError("it lacks <parameters> or <atominfo>")
                try:
                    yield _frame(part, file, number, numbers, settings)
                except ValueError as error:
                    yield bad_step(file, number, error)
                number += 1
            # A learned step has no electronic steps, and often no <calculation> around it.
            elif part.tag == "energy" or part.find("energy") is not None:
                learned += 1
    except EOFError:
        raise cut_short(file, number, "it ends before </modeling>") from None
    except ValueError as error:
        raise FrameError(f"{at(file, number)}: {error}. Copy it again, {SKIP}.") from None
    note_learned(file, learned)
    if not number:
        raise no_steps(file, "DFT")


def _text(element: Element) -> bytes:
    return (element.text or "").strip().encode()


def _value(parent: Element, name: str, within: str = "energy") -> float:
    element = parent.find(f"{within}/i[@name='{name}']")
    if element is None:
        raise ValueError(f"it has no {name}")
    return numbers_in(_text(element), 1, name).item()


def _settings(parameters: Element) -> _Settings:
    # The first of each, as the response functions have a NELM of their own further on.
    return _Settings(*(_value(parameters, name, "./") for name in ("NELM", "EDIFF", "PSTRESS")))


def _rows(step: Element, name: str, count: int, within: str = ".") -> Floats:
    rows = [_text(row) for row in step.iterfind(f"{within}/varray[@name='{name}']/v")]
    if len(rows) != count:
        raise ValueError(f"`{name}` has {len(rows)} rows, not {count}")
    return rows_in(rows, 3, f"`{name}`")


def _frame(
    step: Element, file: str, number: int, numbers: np.ndarray, settings: _Settings
) -> RawFrame:
    cell = _rows(step, "basis", 3, "structure/crystal")
    positions = _rows(step, "positions", len(numbers), "structure") @ cell
    frame = RawFrame(file, number, _DIALECT, numbers, positions, cell)
    iterations = step.findall("scstep")
    try:
        change = _value(iterations[-1], "e_fr_energy") - _value(iterations[-2], "e_fr_energy")
    except (ValueError, IndexError):
        change = np.inf
    frame.converged = has_converged(len(iterations), settings.nelm, change, settings.ediff)
    try:
        # This is the enthalpy if PSTRESS is set, while forces and stress are those of the energy.
        free = _value(step, "e_fr_energy") - settings.pstress * _KBAR * abs(np.linalg.det(cell))
        # Before VASP 6 the step's other two energies are under wrong names. Those of its last
        # iteration are right, but lack the dispersion correction, so their difference is used.
        smearing = _value(iterations[-1], "e_0_energy") - _value(iterations[-1], "e_fr_energy")
        frame.info = info = {"energy": free + smearing, "free_energy": free}
        frame.arrays = {"forces": _rows(step, "forces", len(numbers))}
        if step.find("varray[@name='stress']") is not None:
            info["stress"] = -_rows(step, "stress", 3)
    except ValueError:
        if frame.converged:
            raise
    return frame
