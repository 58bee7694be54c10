"""ASE's `Atoms`, from Python or from a file that ASE has read."""

from typing import Any

import numpy as np
from ase import Atoms

from potflow.io.formats.stated import dialect_of
from potflow.io.raw import Dialect, RawFrame
from potflow.io.values import to_floats
from potflow.structure import VOIGT

_RESULTS_OF_ATOMS = ("forces", "energies", "stresses", "charges", "magmoms")
_ROUNDING = 1e-9  # Å
_STALE = (
    "the atoms or the cell have changed since its calculator ran, or that has gone on to other "
    "atoms. Compute it again, and give each frame a `SinglePointCalculator` of its own"
)


def raw_frame(atoms: Atoms, file: str, number: int, dialect: Dialect) -> RawFrame:
    """With the results that its calculator holds, if they are of these very atoms.

    Nothing is calculated, and no constraint is applied: a fixed atom keeps its force.
    """
    info = {str(key): value for key, value in atoms.info.items()}
    arrays = {k: v for k, v in atoms.arrays.items() if k not in ("numbers", "positions")}
    results = getattr(atoms.calc, "results", None) or {}
    stale = bool(results) and not _is_current(atoms)
    for key, value in () if stale else results.items():
        if value is not None:
            name, values = ("arrays", arrays) if key in _RESULTS_OF_ATOMS else ("info", info)
            # Under a name of its own, a rival is warned of, and can be chosen.
            if key in values and not _agree(values[key], value):
                values[f"{name}_{key}"] = values[key]
            values[key] = value
    # Copies, as a caller may move the same `Atoms` on before this frame is looked at.
    arrays = {key: np.array(value) for key, value in arrays.items()}
    info = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in info.items()}
    geometry = (
        atoms.numbers.copy(),
        atoms.positions.copy(),
        atoms.cell.array.copy(),
        atoms.pbc.copy(),
    )
    frame = RawFrame(file, number, dialect_of(dialect, info), *geometry, info, arrays)
    frame.why_unlabelled = _STALE if stale else None
    return frame


def _agree(one: Any, other: Any) -> bool:
    """To the digits that a text file keeps. A stress may have six values or nine."""
    try:
        short, long = sorted((to_floats(one, ""), to_floats(other, "")), key=len)
    except ValueError:
        return True  # no label
    if (len(short), len(long)) == (6, 9):
        long = long.reshape(3, 3)[VOIGT]
    return len(short) == len(long) and np.allclose(short, long, rtol=0, atol=1e-7)


def _is_current(atoms: Atoms) -> bool:
    """One calculator often serves many `Atoms`, and holds the results of the last."""
    if (known := getattr(atoms.calc, "atoms", None)) is None:
        return True
    if not np.array_equal(atoms.numbers, known.numbers):
        return False
    if not np.array_equal(atoms.cell.array, known.cell.array):
        return False
    if np.array_equal(atoms.positions, known.positions):
        return True
    # As after `wrap` or `center`: a common shift and whole lattice vectors change no result.
    moves = atoms.positions - known.positions
    moves -= moves[0].copy()
    if (vectors := atoms.cell.array[atoms.pbc & known.pbc]).any() and np.isfinite(vectors).all():
        moves -= np.round(moves @ np.linalg.pinv(vectors)) @ vectors
    return bool(np.abs(moves).max() < _ROUNDING)
