"""Arrays with a row for each frame, or those of one frame, from Python."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from ase.symbols import string2symbols

from potflow.errors import PotflowError
from potflow.io.formats.columns import Sliced
from potflow.io.formats.layout import geometry_keys, layout_of
from potflow.io.formats.stacked import stacked_frames
from potflow.io.lookalikes import PLAIN_NAMES, likeness
from potflow.io.raw import Dialect, Fault, RawFrame, at

_ARRAYS = Dialect("arrays")
_SHARED_SHAPES = {"cell": ((3, 3), (9,), (3,)), "pbc": ((3,), ())}


def frames_of(given: Mapping[str, Any], name: str) -> Iterator[RawFrame | Fault]:
    """A list may hold frames of different sizes, and None where a frame lacks a label."""
    values = {str(key): value for key, value in given.items() if value is not None}
    try:
        geometry = geometry_keys(values)
        arrays = {key: _regular(value) for key, value in values.items()}
        if any(array is None for array in arrays.values()) and _has_frames(values, geometry):
            yield from _one_by_one(values, geometry, name)
        else:
            yield from _frames(values | {k: a for k, a in arrays.items() if a is not None}, name, 0)
    except ValueError as error:
        raise PotflowError(f"{name}: {error}.") from None


def _regular(value: Any) -> Any:
    """As an array, or None for a list that makes none. A memory map or dataset stays on disk."""
    if isinstance(getattr(value, "dtype", None), np.dtype) and not value.dtype.hasobject:
        return value
    try:
        array = np.asarray(value)
        if array.dtype.hasobject and array.ndim:
            array = np.array(array.tolist())
    except ValueError:
        return None
    except (TypeError, RuntimeError) as error:  # as of a tensor on a GPU
        raise ValueError(f"a {type(value).__name__} gives no array ({error}). Convert it") from None
    return None if array.dtype.hasobject and array.ndim else array


def _has_frames(values: Mapping[str, Any], geometry: Mapping[str, str]) -> bool:
    positions = _regular(values[geometry["positions"]])
    return positions is None or len(positions.shape) == 3


def _frames(values: dict[str, Any], name: str, first: int) -> Iterator[RawFrame | Fault]:
    arrays = {key: _regular(value) for key, value in values.items()}
    key = geometry_keys(arrays)["numbers"]
    if arrays[key] is not None and arrays[key].shape == () and arrays[key].dtype.kind == "U":
        arrays[key] = np.array(_symbols(str(arrays[key]), key))
    columns = {key: Sliced(np.array(None) if a is None else a) for key, a in arrays.items()}
    layout = layout_of(columns, _ARRAYS)
    if layout.misfits:
        raise ValueError(layout.misfits[0])
    return stacked_frames(layout, name, _ARRAYS, first)


def _symbols(formula: str, key: str) -> list[str]:
    try:
        return string2symbols(formula)
    except (ValueError, KeyError):
        raise ValueError(f"`{key}` is {formula[:40]!r}, which is no formula. Mend it") from None


def _one_by_one(
    values: dict[str, Any], geometry: Mapping[str, str], name: str
) -> Iterator[RawFrame | Fault]:
    count, parts = len(values[geometry["positions"]]), {k: part for part, k in geometry.items()}
    varying = [key for key, value in values.items() if not _is_shared(value, parts.get(key))]
    for key in values.keys() - varying:
        if _regular(values[key]).dtype.kind in "fiu" and any(likeness(n, key) for n in PLAIN_NAMES):
            raise ValueError(f"`{key}` is one value for {count} frames. Give one for each frame")
    for key in varying:
        if len(values[key]) != count:
            raise ValueError(
                f"`{key}` has {len(values[key])} entries, but `{geometry['positions']}` has "
                f"{count} frames. Give one for each frame"
            )
    entries = zip(*(values[key] for key in varying), strict=True)
    for number, entry in enumerate(entries):
        own = values | dict(zip(varying, entry, strict=True))
        try:
            if len(getattr(_regular(own[geometry["positions"]]), "shape", ())) != 2:
                raise ValueError(f"`{geometry['positions']}` is not (atoms, 3). Mend it")
            yield from _frames({k: v for k, v in own.items() if v is not None}, name, number)
        except ValueError as error:
            yield Fault(name, number, f"{at(name, number)}: {error}.")


def _is_shared(value: Any, part: str | None) -> bool:
    if (array := _regular(value)) is None:
        return False
    if part == "numbers":
        return len(array.shape) < 2
    return array.shape in _SHARED_SHAPES.get(part or "", ((),))
