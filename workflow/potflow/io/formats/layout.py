"""Tells from their names and shapes what each of some arrays is. A fault raises ValueError."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from potflow.io.formats.columns import Column, OneRow
from potflow.io.limits import MAX_ATOMS
from potflow.io.lookalikes import PLAIN_NAMES, likeness
from potflow.io.raw import Dialect

# In order of precedence, and in any letter case.
GEOMETRY = {
    "positions": ("coords", "r", "positions", "coordinates", "coord", "pos"),
    "numbers": (
        *("nuclear_charges", "z", "numbers", "atomic_numbers"),
        *("symbols", "species", "elements", "elems"),
    ),
    "cell": ("cell", "cells", "lattice", "lattices", "box", "boxes", "unit_cell"),
    "pbc": ("pbc", "pbcs"),
}
_OF_A_CELL = re.compile(r"lattice|cell|box|pbc", re.IGNORECASE)
_NOT_PLAIN = "is not a plain array of real numbers. Save it as one"
_Shape = tuple[int, ...]


@dataclass
class Layout:
    """Each of `shared` holds for all frames, and each of `varying` has a row for each.

    `geometry` gives the key of each part of GEOMETRY that is there, and `of_atoms` the varying
    keys with a value for each atom. `misfits` say why arrays named like labels cannot be any.
    """

    frames: int
    atoms: int
    geometry: dict[str, str]
    shared: dict[str, Column] = field(default_factory=dict)
    varying: dict[str, Column] = field(default_factory=dict)
    of_atoms: set[str] = field(default_factory=set)
    misfits: list[str] = field(default_factory=list)


def geometry_keys(keys: Mapping[str, object]) -> dict[str, str]:
    # Of `R` and `r`, or `z` and `Z`, MD17's spelling is the one.
    lower = {key.lower(): key for key in sorted(keys, key=lambda key: key in ("R", "z"))}
    found = {part: [lower[n] for n in names if n in lower] for part, names in GEOMETRY.items()}
    if not (found["positions"] and found["numbers"]):
        raise ValueError(
            "potflow needs the arrays numbers (or symbols) and positions, nuclear_charges and "
            f"coords, or z and R. Arrays found: {', '.join(keys) or 'none'}. Use those names"
        )
    if len(found["cell"]) > 1:
        raise ValueError(f"has two cells, `{'` and `'.join(found['cell'][:2])}`. Keep one")
    for key in () if found["cell"] else filter(_OF_A_CELL.search, keys):
        if key not in found["pbc"]:
            raise ValueError(
                f"has `{key}`, but no `cell`. Give the lattice vectors as the rows of `cell`, "
                "or remove that array"
            )
    return {part: own[0] for part, own in found.items() if own}


def layout_of(columns: Mapping[str, Column], dialect: Dialect) -> Layout:
    geometry = geometry_keys(columns)
    key = geometry["positions"]
    shape = columns[key].shape
    if len(shape) not in (2, 3) or shape[-1] != 3:
        raise ValueError(f"`{key}` has shape {shape}, not (frames, atoms, 3). Mend it")
    if not 0 < shape[-2] <= MAX_ATOMS:
        raise ValueError(f"`{key}` has {shape[-2]:,} atoms, not 1 to {MAX_ATOMS:,}. Mend it")
    alone = len(shape) == 2
    layout = Layout(1 if alone else shape[0], shape[-2], geometry)
    if not layout.frames:
        raise ValueError("holds no frame. Remove it, or make it again")
    for part, key in geometry.items():
        column = columns[key]
        _place_geometry(
            layout, part, key, OneRow(column) if alone and part == "positions" else column
        )
    for key, column in columns.items():
        if key not in geometry.values():
            _place_other(layout, key, OneRow(column) if alone else column, dialect)
    return layout


def _place_geometry(layout: Layout, part: str, key: str, column: Column) -> None:
    frames, atoms = layout.frames, layout.atoms
    shared: list[_Shape]
    rows: list[_Shape]
    if part == "positions":
        shared, rows, kinds = [], [(atoms, 3)], "fiu"
    elif part == "numbers":
        shared, rows, kinds = [(atoms,), (atoms, 1), (1, atoms)], [(atoms,), (atoms, 1)], "fiuSU"
    elif part == "cell":
        shared, rows, kinds = [(3, 3), (9,), (3,), (1, 3, 3)], [(3, 3), (9,)], "fiu"
    else:
        shared, rows, kinds = [(3,), ()], [(3,)], "bfiu"
    if column.dtype.kind not in kinds:
        raise ValueError(f"`{key}` {_NOT_PLAIN}")
    if column.shape in [(frames, *row) for row in rows]:
        layout.varying[key] = column
    elif column.shape in shared:
        layout.shared[key] = column
    else:
        raise ValueError(
            f"`{key}` has shape {column.shape}, not {shared[0]} or {(frames, *rows[0])}, "
            f"as `{layout.geometry['positions']}` has {frames} frames of {atoms} atoms. Mend it"
        )


def _place_other(layout: Layout, key: str, column: Column, dialect: Dialect) -> None:
    frames, atoms, shape = layout.frames, layout.atoms, column.shape
    vectors: list[_Shape] = [(atoms, 3), (3 * atoms,)]
    fitting: dict[str, list[_Shape]] = {
        "energy": [(), (1,), (1, 1)],
        "forces": vectors,
        "stress": [(6,), (9,), (3, 3)],
    }
    labels = [label for label in fitting if likeness(label, key)]
    if labels and not any(
        column.dtype.kind in "fiu" and shape == (frames, *row)
        for label in labels
        for row in fitting[label]
    ):
        wanted = (frames, *fitting[labels[0]][0])
        alone = isinstance(column, OneRow)
        cause = f"has shape {shape[alone:]}, not {wanted[alone:]}. Mend or remove it"
        cause = f"`{key}` {cause if column.dtype.kind in 'fiu' else _NOT_PLAIN}"
        if key.lower() in PLAIN_NAMES[labels[0]] or key in dialect.own_keys.values():
            raise ValueError(cause)
        # One value, such as sGDML's `E_min`, or one for each atom, is about a label but is none.
        about = not shape or shape == (frames, atoms) or column.dtype.kind in "SU"
        if not about and key not in dialect.aside:
            layout.misfits.append(cause)
    elif column.dtype.kind not in "bfiuSU":
        return
    elif shape[:1] == (frames,):
        if shape[1:] in vectors:
            layout.of_atoms.add(key)
        if shape[1:] in vectors or math.prod(shape[1:]) in (1, 6, 9):
            layout.varying[key] = column
    elif shape in ((), (1,)):
        layout.shared[key] = column
