"""Structures without labels, for predictions. ASE reads them, from text and not from a path.

None of these readers unpickles, evaluates text or runs a program. Check one before adding it.
"""

import io
import re
import warnings
from collections.abc import Iterator

from ase import Atoms

from potflow.io.member import Member
from potflow.io.raw import Dialect, FrameError, RawFrame, at
from potflow.io.values import as_text

_MAX_BYTES = 256 << 20
_NUMBER = rb"[ \t]*+[-+]?[.\d][-+.\deEdD]*+"
_VASP = rb"\A.*\n%s.*\n(?:(?:%s){3}.*\n){3}" % (_NUMBER, _NUMBER)
# By ASE's name: what people call it, and its content. The first that matches is taken.
_FORMATS = {
    "vasp-xdatcar": ("XDATCAR", _VASP + rb".*\n.*\nDirect configuration="),
    "vasp": ("POSCAR", _VASP + rb"(?:.*\n){1,2}[ \t]*[SsDdCcKk]"),
    "cif": ("CIF", rb"^[ \t]*_(?:cell_length_a|atom_site_fract_x)\b"),
    "proteindatabank": ("PDB", rb"^(?:ATOM  |HETATM)[ \d]{5}.{19}[ \d-]{4}\.\d{3}"),
    "sdf": ("MDL molfile", rb"\A(?:.*\n){3}[ \d]{6}.*V2000"),
    "gen": ("DFTB+ gen", rb"\A[ \t]*\d+[ \t]+[CSFcsf][ \t\r]*\n"),
}


def _format_of(member: Member) -> str | None:
    head = member.head.removeprefix(b"\xef\xbb\xbf")
    matching = (kind for kind, (_, sign) in _FORMATS.items() if re.search(sign, head, re.MULTILINE))
    return next(matching, None)


def recognises(member: Member) -> bool:
    return _format_of(member) is not None


def read(member: Member) -> Iterator[RawFrame]:
    kind = _format_of(member)
    assert kind
    dialect, number = Dialect(_FORMATS[kind][0], stated={"length": "Å"}), 0
    data = member.stream.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise FrameError(
            f"{member.name}: is past the limit of {_MAX_BYTES >> 20} MiB for {dialect.name}. "
            "Convert it to extxyz."
        )
    text = as_text(data.removeprefix(b"\xef\xbb\xbf")).replace("\r\n", "\n")
    try:
        for part in _parts(text, kind):
            for atoms in _parsed(part, kind):
                _check(atoms, kind)
                geometry = atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc
                yield RawFrame(member.name, number, dialect, *geometry)
                number += 1
        if not number:
            raise ValueError("it has no atoms")
    except Exception as error:  # ASE's readers raise all kinds at a damaged file
        cause = " ".join(str(error).split())[:120] or "it is cut short or damaged"
        raise FrameError(
            f"{at(member.name, number)}: cannot be read as {dialect.name} ({cause}). "
            "Check the file, or convert it to extxyz."
        ) from None


def _parts(text: str, kind: str) -> list[str]:
    if kind == "sdf":  # ASE would read only the first molecule
        return [part for part in re.split(r"(?m)^\$\$\$\$.*\n?", text) if part.strip()]
    lines = text.split("\n")
    if kind.startswith("vasp"):
        if not lines[5].strip()[:1].isalpha():
            raise ValueError("it does not name its elements on line 6")
        # ASE would allocate for any count.
        counts = (line for line in lines[6:] if re.fullmatch(r"[\d\s]+(!.*)?", line))
        if any(int(n) > len(lines) for line in counts for n in line.partition("!")[0].split()):
            raise ValueError("it counts more atoms than it has lines")
    if kind == "gen" and int(lines[0].split()[0]) > len(text.strip().split("\n")) - 2:
        raise ValueError("it counts more atoms than it has lines")
    if kind == "proteindatabank" and text.count("\nMODEL ") > text.count("\nENDMDL"):
        raise ValueError("its last model is cut short")
    return [text]


def _parsed(text: str, kind: str) -> list[Atoms]:
    import ase.io

    stream = io.BytesIO(text.encode("latin-1", "replace")) if kind == "cif" else io.StringIO(text)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # A PDB file's END after ENDMDL gives one more structure, with no atoms.
        return [atoms for atoms in ase.io.iread(stream, ":", kind, parallel=False) if len(atoms)]


def _check(atoms: Atoms, kind: str) -> None:
    shares = [n for site in atoms.info.get("occupancy", {}).values() for n in site.values()]
    if any(isinstance(share, float) and share < 0.999 for share in shares):
        raise ValueError("some sites are only partly occupied, so it is no single structure")
    # By the PDB's convention, a cube of 1 Å stands for no cell.
    if kind == "proteindatabank" and (abs(atoms.cell.lengths() - 1) < 1e-6).all():
        atoms.set_cell([0, 0, 0])
        atoms.set_pbc(False)
