"""Frames from named arrays with a row for each, as in npz, HDF5 and Python."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from potflow.io.formats.layout import Layout
from potflow.io.formats.stated import dialect_of
from potflow.io.raw import Dialect, Fault, RawFrame, at


def stacked_frames(
    layout: Layout, file: str, dialect: Dialect, first: int = 0
) -> Iterator[RawFrame | Fault]:
    shared = {key: _plain(column.whole()) for key, column in layout.shared.items()}
    padded = layout.geometry["numbers"] in layout.varying
    rows = zip(*(column.rows() for column in layout.varying.values()), strict=True)
    for number, row in enumerate(rows, first):
        values = shared | dict(zip(layout.varying, map(_plain, row), strict=True))
        parts = {part: values.pop(key) for part, key in layout.geometry.items()}
        numbers, positions, cell = np.ravel(parts["numbers"]), parts["positions"], parts.get("cell")
        arrays = {key: values[key].reshape(-1, 3) for key in values if key in layout.of_atoms}
        # With two or three atoms a stress has the shape of forces, and only its name can tell.
        info = {key: v for key, v in values.items() if key not in arrays or v.size in (6, 9)}
        if padded and (absent := _absent(numbers)).any():
            if not _is_filler(positions[absent]):
                yield Fault(file, number, f"{at(file, number)}: {_NOT_PADDING}")
                continue
            numbers, positions = numbers[~absent], positions[~absent]
            arrays = {key: array[~absent] for key, array in arrays.items()}
        if cell is not None:
            cell = np.diag(cell) if cell.shape == (3,) else cell.reshape(3, 3)
        own = dialect_of(dialect, info)
        yield RawFrame(file, number, own, numbers, positions, cell, parts.get("pbc"), info, arrays)


_NOT_PADDING = (
    "an atom with no element has a position, so it is no padding. Give atomic numbers, not "
    "indices of types, and pad the positions with zeros."
)


def _plain(value: Any) -> Any:
    """A lone value as Python has it, so that text can be told from an array."""
    return value.item() if getattr(value, "size", 0) == 1 else value


def _absent(numbers: Any) -> Any:
    if numbers.dtype.kind in "SU":
        return np.strings.str_len(numbers) == 0
    return (numbers == 0) | (numbers == -1)


def _is_filler(positions: Any) -> bool:
    return bool(np.isnan(positions).all() or (positions == positions.flat[0]).all())
