"""What SchNetPack adds to an ASE database: units in its metadata, and arrays as text."""

import base64
import math
import re
from collections.abc import Mapping
from typing import Any

from potflow.io.formats.ase_values import array_at
from potflow.io.raw import Dialect
from potflow.units import unit_size

_ENERGIES = ("eV", "Ha", "kcal/mol", "kJ/mol", "Ry", "meV")
_LENGTHS = ("Ang", "Bohr", "nm")
_UNITS = {
    "energy": _ENERGIES,
    "length": _LENGTHS,
    "forces": tuple(f"{energy}/{length}" for energy in _ENERGIES for length in _LENGTHS),
    "stress": ("eV/Ang^3", "Ha/Bohr^3", "kcal/mol/Ang^3", "GPa"),
}


def dialect_from(metadata: Mapping[str, Any]) -> Dialect:
    units = metadata.get("_property_unit_dict", metadata.get("units"))
    by_key = {
        key: _name(unit, "forces" if "force" in key else "stress" if "stress" in key else "energy")
        for key, unit in (units.items() if isinstance(units, dict) else ())
        if unit is not None
    }
    length = metadata.get("_distance_unit")
    return Dialect(
        "ASE database",
        stated={"length": _name(length, "length")} if length else {},
        stated_by_key=by_key,
        # Before version 2 it kept each data set's own units, and seldom said which.
        unsure=not by_key and "atomrefs" in metadata,
    )


def _name(unit: Any, quantity: str) -> str:
    """A unit is a name, or its size in eV and Å."""
    if isinstance(unit, int | float):
        sizes = ((name, unit_size(quantity, name)) for name in _UNITS[quantity])
        return next((n for n, size in sizes if math.isclose(size, unit, rel_tol=1e-6)), str(unit))
    return re.sub(r"/(\w+)/\1/\1$", r"/\1^3", re.sub(r"\ba0\b", "Bohr", str(unit)))


def with_arrays(data: Mapping[str, Any]) -> dict[str, Any]:
    """Early versions wrote an array in base64, with its shape and type under two more keys."""
    values = dict(data)
    for key in data:
        if f"_shape_{key}" in data and f"_dtype_{key}" in data:
            shape, name = values.pop(f"_shape_{key}"), values.pop(f"_dtype_{key}")
            values[key] = _decoded(base64.b64decode(data[key]), [int(n) for n in shape], name)
    return values


def _decoded(data: bytes, shape: list[int], name: str) -> Any:
    return array_at(lambda start, count: data, shape, name, 0)
