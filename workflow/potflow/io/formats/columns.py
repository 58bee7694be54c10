"""Arrays that are read a few rows at a time, wherever they are kept."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from potflow.io.compression import BUFFER_BYTES


class Column(Protocol):
    """Its shape is only a claim, to be checked before any of it is read."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def whole(self) -> Any: ...

    def rows(self) -> Iterator[Any]: ...


class Sliced:
    """Of anything that slices as NumPy does: an array, a memory map, an HDF5 dataset."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.shape: tuple[int, ...] = tuple(array.shape)
        self.dtype: np.dtype[Any] = array.dtype

    def whole(self) -> Any:
        return np.asarray(self._array[()])

    def rows(self) -> Iterator[Any]:
        step = 1 + BUFFER_BYTES // max(1, math.prod(self.shape[1:]) * self.dtype.itemsize)
        for first in range(0, self.shape[0], step):
            yield from np.asarray(self._array[first : first + step])


class OneRow:
    """An array of a single frame, with the axis of frames put before it."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self.shape: tuple[int, ...] = (1, *column.shape)
        self.dtype: np.dtype[Any] = column.dtype

    def whole(self) -> Any:
        return self._column.whole()[np.newaxis]

    def rows(self) -> Iterator[Any]:
        yield from self.whole()
