"""Extended XYZ: `key=value` pairs on the comment line, which also names the columns.

ASE's reader is not used: it cannot name the frame and line of a fault, it takes a misspelt
number for text, and it refuses a stress of six components.
"""

import re
from collections.abc import Mapping

import numpy as np
from ase.cell import Cell
from numpy.typing import NDArray

from potflow.io.choosing import find_key
from potflow.io.formats.comment import comment_pairs
from potflow.io.formats.stated import dialect_of
from potflow.io.frames import Frame
from potflow.io.raw import Dialect, RawFrame
from potflow.io.values import (
    FLAGS,
    Words,
    as_text,
    count_numbers,
    is_mostly_numbers,
    parse_elements,
    to_floats,
    words_of,
)
from potflow.structure import Floats

_EXTXYZ = Dialect("extxyz")
_ONCE_CP2K = Dialect("extxyz with the keys of CP2K", asks={"energy": "Hartree"})
_CP2K_STAMP = re.compile(rb"\bi = +\d+, (time = +\S+, )?E = ")
_PLAIN_COLUMNS = b"species:S:1:pos:R:3"
_SPECIES = ("species", "Z", "symbols", "element", "numbers")
_POSITIONS = ("pos", "positions")
_CELLS = ("cell", "box", "unit_cell", "lattice_vectors", "cell_vectors")
_X_OF_FORCES = re.compile(r"(f|forces?)[_.]?x", re.IGNORECASE)
_UNASSIGNED_CELL = re.compile(rb"(?<![\w=\"])lattice[\s:]++\"?[-+.\d]+[\s,]+[-+.\d]", re.IGNORECASE)
_LIKELY_TYPE_COUNTS = (2, 3, 4)
_QUOTED_WORD = re.compile(rb'"[^"]*"|\S+')


def parse(frame: Frame) -> RawFrame:
    """Raises ValueError with the cause of a fault."""
    if _CP2K_STAMP.search(frame.comment, 0, 400):
        raise ValueError("this is a frame of CP2K. Keep CP2K's files apart, as it wrote them")
    info = comment_pairs(frame.comment)
    if not find_key(info, "Lattice") and _UNASSIGNED_CELL.search(frame.comment):
        raise ValueError('`Lattice` has no `=` before its numbers. Write it as Lattice="..."')
    columns = columns_of(frame, info)
    species, positions = geometry_columns(columns)
    if columns[species].width != 1 or columns[positions].width != 3:
        raise ValueError(f"`{species}` must be one column and `{positions}` three. Mend them")
    _join_components(columns)
    once_cp2k = "i" in info and "E" in info and not find_key(info, "energy")
    return RawFrame(
        frame.file,
        frame.number,
        dialect_of(_ONCE_CP2K if once_cp2k else _EXTXYZ, info),
        numbers=_elements(columns, species),
        positions=columns[positions],
        cell=_cell(info),
        pbc=_pbc(info),
        info=info,
        arrays=columns,
        line=frame.line,
    )


def declared_columns(info: Mapping[str, bytes]) -> dict[str, tuple[str, int]]:
    """The kind and width of each, in their order."""
    key = find_key(info, "Properties")
    fields = as_text(info[key] if key else _PLAIN_COLUMNS).replace(" ", "").split(":")
    names, kinds, widths = fields[0::3], fields[1::3], fields[2::3]
    counted = all(width.isascii() and width.isdecimal() and len(width) < 9 for width in widths)
    if len(fields) % 3 or len(set(names)) < len(names) or not counted:
        raise ValueError(
            "`Properties` must be distinct name:type:count triples, "
            f"as in {as_text(_PLAIN_COLUMNS)}"
        )
    return dict(zip(names, zip(kinds, map(int, widths), strict=True), strict=True))


def columns_of(frame: Frame, info: Mapping[str, bytes]) -> dict[str, Words]:
    widths = {name: width for name, (_, width) in declared_columns(info).items()}
    if b'"' in b"".join(frame.atoms):
        # QUIP puts quotes around text that has spaces.
        lines = (_QUOTED_WORD.findall(line) for line in frame.atoms)
        joined = [b" ".join(word.replace(b" ", b"_") for word in line) for line in lines]
        frame = frame._replace(atoms=joined)
    if len(frame.atoms[0].split()) == 7 and not find_key(info, "Properties"):
        raise ValueError(
            "it has 7 columns, not 4, and no `Properties` to say what they are. If the last three "
            f"are forces, add Properties={as_text(_PLAIN_COLUMNS)}:forces:R:3 to each second line"
        )
    rows = frame.rows(sum(widths.values()))
    columns, start = {}, 0
    for name, width in widths.items():
        columns[name] = Words([word for row in rows for word in row[start : start + width]], width)
        start += width
    return columns


def geometry_columns(columns: Mapping[str, object]) -> tuple[str, str]:
    species, positions = find_key(columns, *_SPECIES), find_key(columns, *_POSITIONS)
    if species is None or positions is None:
        raise ValueError("`Properties` lacks `species` or `pos`. Declare both")
    return species, positions


def _join_components(columns: dict[str, Words]) -> None:
    """LAMMPS and OVITO write a column for each component."""
    if find_key(columns, "forces", "force"):
        return
    for stem in [name[:-1] for name in columns if _X_OF_FORCES.fullmatch(name)]:
        names = [find_key(columns, stem + axis) for axis in "xyz"]
        parts = [columns[name].words for name in names if name and columns[name].width == 1]
        if len(parts) == 3:
            columns["forces"] = Words([word for row in zip(*parts, strict=True) for word in row], 3)


def _elements(columns: Mapping[str, Words], species: str) -> NDArray[np.uint8]:
    words = columns[species].words
    if species.lower() == "species" and words[0].isdigit():
        # LAMMPS and OVITO write type numbers there, which would pass for H, He, Li and so on.
        if other := find_key(columns, *_SPECIES[1:]):
            return parse_elements(columns[other].words)
        if parse_elements(words).max() in _LIKELY_TYPE_COUNTS:
            raise ValueError(
                "`species` holds only small numbers, which look like types. Write the elements' "
                "symbols, or name the column `Z` if they are atomic numbers"
            )
    return parse_elements(words)


def _cell(info: Mapping[str, bytes]) -> bytes | Floats | None:
    if lattice := find_key(info, "Lattice"):
        return info[lattice]
    if not (key := find_key(info, *_CELLS)):
        return None
    if count_numbers(info[key]) not in (3, 6, 9):
        # Under these names, a file may also hold a word or an index.
        is_name = len(words_of(info[key])) == 1 and b"." not in info[key]
        if is_name or not is_mostly_numbers(info[key]) or not any(_pbc(info) or [True]):
            return None
        raise ValueError(
            f"`{key}` is not 3, 6 or 9 numbers. Mend it, or rename it if it is no cell"
        )
    values = to_floats(info[key], f"`{key}`")
    if len(values) == 6 and not (
        values.min() > 0 and 20 < min(values[3:]) <= max(values[3:]) < 160
    ):
        raise ValueError(f"`{key}` is not three lengths and three angles. Give `Lattice`")
    try:
        return values if len(values) == 9 else Cell.new(values).array
    except AssertionError:
        raise ValueError(f"no cell has the angles of `{key}`. Give `Lattice`") from None


def _pbc(info: Mapping[str, bytes]) -> list[bool | None] | None:
    if not (key := find_key(info, "pbc")):
        return None
    flags = [FLAGS.get(word.lower()) for word in words_of(info[key])]
    if len(flags) not in (1, 3) or None in flags:
        raise ValueError('`pbc` must be three flags, as in pbc="T T F"')
    return flags
