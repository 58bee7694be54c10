"""Moves a source's labels out of the way of predicted ones. Nothing in the source is lost."""

import re
from typing import Any

import numpy as np

from potflow.io.extras import Column, Extras
from potflow.io.labels import Labels
from potflow.io.writing import real_column, real_value
from potflow.structure import Structure

_LABELS = ("energy", "forces", "stress")
# These follow from a prediction too, so they would pass for part of it. Each with its quantity.
_RELATED = {"free_energy": "energy", "energies": "energy", "virial": "virial", "stresses": "stress"}
_TAKEN = {*_LABELS, "force", *_RELATED}
# ASE prefers a column with one of these names to `species` and `pos`.
_GEOMETRY_COLUMNS = {"z", "numbers", "symbols", "positions", "species", "pos"}


def has_references(extras: Extras, labels: Labels) -> bool:
    """Whether it has a label both as REF_* and by its usual name, as an earlier prediction has."""
    return any(
        f"REF_{label}" in _holder(extras, label) and not _chosen(label, labels)
        for label in extras.origins
    )


def keep_as_references(structure: Structure, extras: Extras, labels: Labels) -> None:
    """Put the labels of `structure` in `extras` as REF_*, and free the names of a prediction."""
    predicted_before = has_references(extras, labels)
    for label in _LABELS:
        values = getattr(structure, label)
        if values is None or (predicted_before and not _chosen(label, labels)):
            continue
        holder, origin, name = _holder(extras, label), extras.origins.get(label), f"REF_{label}"
        if origin and (origin == name or origin.lower() in (*_LABELS, "force")):
            holder.pop(origin, None)
        if name in holder:
            _set_aside(holder, name)
        holder[name] = real_column(values) if label == "forces" else real_value(values)
    for holder in (extras.keys, extras.columns):
        for name in [name for name in holder if name.lower() in _TAKEN]:
            _free(holder, name, labels)
    for name in [name for name in extras.columns if name.lower() in _GEOMETRY_COLUMNS]:
        column = extras.columns[name]
        if not (column.kind == "I" and column.rows == list(map(str, structure.numbers))):
            _set_aside(extras.columns, name)


def _holder(extras: Extras, label: str) -> dict[str, Any]:
    return extras.columns if label == "forces" else extras.keys


def _chosen(label: str, labels: Labels) -> bool:
    return label in labels.keys or (label == "stress" and "virial" in labels.keys)


def _free(holder: dict[str, Any], name: str, labels: Labels) -> None:
    reference = f"REF_{name.lower()}"
    if name.lower() in _RELATED and reference not in holder:
        converted = _scaled(holder[name], labels.sizes[_RELATED[name.lower()]])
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
