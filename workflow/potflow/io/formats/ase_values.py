"""Values as ASE stores them in trajectories and databases.

ASE's own decoder allocates whatever shape a file claims, and builds objects that it names.
"""

import json
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from potflow.io.formats.stated import dialect_of
from potflow.io.raw import Dialect, Fault, RawFrame, at

# What damage can raise while values of unknown type and shape are taken apart.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
RESULTS = ("energy", "free_energy", "forces", "stress")
_TYPES = {np.dtype(code).name: np.dtype(code).newbyteorder("<") for code in "?bBhHiIqQefdFD"}


def array_at(read: Callable[[int, int], bytes], shape: Any, name: Any, offset: Any) -> Any:
    """`read` gives bytes from an offset and a count. An array of text is None."""
    if name not in _TYPES:
        if not str(name).startswith(("str", "bytes", "<U", "|S", "void", "datetime")):
            raise ValueError(f"an array has the unknown type {str(name)[:20]!r}")
        return None
    if not all(type(size) is int and 0 <= size <= sys.maxsize for size in (*shape, offset)):
        raise ValueError("an array has an impossible shape or place")
    data = read(offset, math.prod(shape) * _TYPES[name].itemsize)
    return np.frombuffer(data, _TYPES[name]).reshape(shape)


def decoder(blob: bytes = b"") -> json.JSONDecoder:
    """Of JSON whose arrays are lists in it, or else lie in `blob`."""

    def revive(value: dict[str, Any]) -> Any:
        if "__ndarray__" in value:
            shape, name, data = value["__ndarray__"]
            if not isinstance(data, list):
                return array_at(lambda start, size: blob[start : start + size], shape, name, data)
            return None if "complex" in name else np.array(data).reshape(shape)
        return value["array"] if value.get("__ase_objtype__") == "cell" else value

    return json.JSONDecoder(object_hook=revive)


def stored_frame(
    file: str,
    number: int,
    dialect: Dialect,
    atoms: Mapping[str, Any],
    groups: Mapping[str, Mapping[str, Any]],
) -> RawFrame:
    """`groups` has further values. A key that an earlier group has too gets its group's name."""
    numbers, pbc = np.asarray(atoms["numbers"]), np.asarray(atoms["pbc"])
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or pbc.shape != (3,):
        raise ValueError("its elements or its `pbc` are not a plain list")
    info: dict[str, Any] = {}
    arrays: dict[str, Any] = {}
    for group, values in groups.items():
        for key, value in values.items():
            if value is not None:
                name = f"{group}_{key}" if key in info or key in arrays else key
                (arrays if _is_of_atoms(key, value, len(numbers)) else info)[name] = value
    geometry = numbers, atoms["positions"], atoms["cell"], pbc.astype(bool)
    return RawFrame(file, number, dialect_of(dialect, info), *geometry, info, arrays)


def _is_of_atoms(key: str, value: Any, size: int) -> bool:
    # With three atoms, only the name tells a tensor from a vector for each atom.
    if (
        not isinstance(value, list | np.ndarray)
        or "stress" in key.lower()
        or "virial" in key.lower()
    ):
        return False
    if "force" in key.lower():
        return True  # whatever its shape, so that a wrong one is refused
    try:
        return np.shape(value) == (size, 3)
    except ValueError:
        return False


def damaged_frame(file: str, number: int, error: Exception) -> Fault:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:120]
    return Fault(
        file,
        number,
        f"{at(file, number)}: cut short or damaged ({cause}). Copy the file again, or set "
        "`on_error: skip` to keep the whole frames.",
    )
