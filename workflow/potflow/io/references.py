"""Moves a source's labels out of the way of predicted ones. Nothing in the source is lost."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from potflow.io.choosing import LABELS, Choices
from potflow.io.extras import Column, Extras
from potflow.io.formats.stated import states_a_unit
from potflow.io.interpreting import Reading
from potflow.io.writing import real_column, real_value

# These follow from a prediction too, so they would pass for part of it. Each with its quantity.
_RELATED = {"free_energy": "energy", "energies": "energy", "virial": "virial", "stresses": "stress"}
_TAKEN = {*LABELS, "force", *_RELATED}
# ASE prefers a column with one of these names to `species` and `pos`.
_GEOMETRY_COLUMNS = {"z", "numbers", "symbols", "positions", "species", "pos"}


def has_references(extras: Extras, choices: Choices) -> bool:
    """Whether it has a label both as REF_* and by its usual name, as an earlier prediction has."""
    return any(
        choice.why in ("plain", "free") and f"REF_{choice.label}" in _holder(extras, choice.label)
        for choice in choices.labels
    )


def keep_as_references(reading: Reading, extras: Extras, size_of: Callable[[str], float]) -> None:
    """Put its labels in `extras` as REF_*, and free the names of a prediction.

    `size_of` takes a quantity, in the frame's units, to eV and Å.
    """
    structure, choices = reading
    predicted_before = has_references(extras, choices)
    for choice in choices.labels:
        label, origin = choice.label, choice.key
        values = getattr(structure, label)
        if values is None or (predicted_before and choice.why != "named"):
            continue
        holder, name = _holder(extras, label), f"REF_{label}"
        if origin and (origin == name or origin.lower() in (*LABELS, "force")):
            holder.pop(origin, None)
        if name in holder:
            _set_aside(holder, name)
        holder[name] = real_column(values) if label == "forces" else real_value(values)
    for holder in (extras.keys, extras.columns):
        for name in [name for name in holder if name.lower() in _TAKEN]:
            _free(holder, name, size_of)
        for name in [name for name in holder if states_a_unit(name)]:
            _set_aside(holder, name)  # or it would be taken for the unit of the output
    for name in [name for name in extras.columns if name.lower() in _GEOMETRY_COLUMNS]:
        column = extras.columns[name]
        if not (column.kind == "I" and column.rows == list(map(str, structure.numbers))):
            _set_aside(extras.columns, name)


def _holder(extras: Extras, label: str) -> dict[str, Any]:
    return extras.columns if label == "forces" else extras.keys


def _free(holder: dict[str, Any], name: str, size_of: Callable[[str], float]) -> None:
    reference = f"REF_{name.lower()}"
    if name.lower() in _RELATED and reference not in holder:
        converted = _scaled(holder[name], size_of(_RELATED[name.lower()]))
        if converted is not None:
            del holder[name]
            holder[reference] = converted
            return
    _set_aside(holder, name)


def _scaled(value: str | Column, size: float) -> str | Column | None:
    """None if it is not all numbers."""
    try:
        if isinstance(value, Column):
            return real_column(size * np.array([row.split() for row in value.rows], dtype=float))
        words = re.findall(r"""[^\s,"'{}\[\]]+""", value)
        return real_value(size * np.array(words, dtype=float)) if words else None
    except ValueError:
        return None


def _set_aside(holder: dict[str, Any], name: str) -> None:
    new_name = name
    while new_name in holder:
        new_name = f"source_{new_name}"
    holder[new_name] = holder.pop(name)
