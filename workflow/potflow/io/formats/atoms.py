"""ASE's `Atoms`, from Python or from a file that ASE has read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ase import Atoms

from potflow.io.formats.stated import dialect_of
from potflow.io.raw import Dialect, RawFrame

_RESULTS_OF_ATOMS = ("forces", "energies", "stresses", "charges", "magmoms")


def raw_frame(
    atoms: Atoms, file: str, number: int, dialect: Dialect, more: Mapping[str, Any] | None = None
) -> RawFrame:
    """With the results that its calculator holds, if they are of these very atoms.

    Nothing is calculated, and no constraint is applied: a fixed atom keeps its force. `more`
    has further values, of the frame or of each atom, told apart by their shape.
    """
    info = {str(key): value for key, value in atoms.info.items()}
    arrays = {k: v for k, v in atoms.arrays.items() if k not in ("numbers", "positions")}
    for key, value in (more or {}).items():
        of_atoms = isinstance(value, np.ndarray) and value.shape == (len(atoms), 3)
        # With three atoms, only the name tells a tensor from a vector for each atom.
        is_tensor = any(word in key.lower() for word in ("stress", "virial"))
        (arrays if of_atoms and not is_tensor else info)[key] = value
    if _is_current(atoms):
        for key, value in atoms.calc.results.items():
            if value is not None:
                (arrays if key in _RESULTS_OF_ATOMS else info)[key] = value
    # Copies, as a caller may move the same `Atoms` on before this frame is looked at.
    arrays = {key: np.array(value) for key, value in arrays.items()}
    info = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in info.items()}
    geometry = (
        atoms.numbers.copy(),
        atoms.positions.copy(),
        atoms.cell.array.copy(),
        atoms.pbc.copy(),
    )
    return RawFrame(file, number, dialect_of(dialect, info), *geometry, info, arrays)


def _is_current(atoms: Atoms) -> bool:
    """One calculator often serves many `Atoms`, and holds the results of the last."""
    if not getattr(atoms.calc, "results", None):
        return False
    known = getattr(atoms.calc, "atoms", None)
    return known is None or all(
        np.array_equal(ours, theirs)
        for ours, theirs in [
            (atoms.numbers, known.numbers),
            (atoms.positions, known.positions),
            (atoms.cell.array, known.cell.array),
        ]
    )
