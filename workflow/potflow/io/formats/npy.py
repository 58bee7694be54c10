"""Streams the rows of a .npy array. Its header is matched, never evaluated, and never trusted."""

import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import IO, Any

import numpy as np

from potflow.errors import PotflowError
from potflow.io.compression import BUFFER_BYTES
from potflow.io.raw import FrameError

_MAGIC = b"\x93NUMPY"
_LENGTH_BYTES = {b"\x01\x00": 2, b"\x02\x00": 4, b"\x03\x00": 4}
_MAX_HEADER_BYTES = 1 << 16
_TYPE = re.compile(rb"'descr': *(?:'([<>|=]?(?:[biufc]\d\d?|[SU][1-9]\d{0,3}))'|'|\[)")
_ORDER = re.compile(rb"'fortran_order': *(True|False)")
_SHAPE = re.compile(rb"'shape': *\(((?: *\d{1,18}L? *(?:,|(?=\)))){0,32}) *\)")
_TRANSPOSED_BLOCK_BYTES = 16 << 20


def read_up_to(stream: IO[bytes], size: int) -> bytes:
    """Unlike `read`, it allocates only what the stream turns out to hold."""
    pieces = []
    while size > 0 and (piece := stream.read(min(size, BUFFER_BYTES))):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


class Npy:
    """`dtype` is `object` for anything but numbers and text, and such an array cannot be read."""

    def __init__(self, opened: Callable[[], AbstractContextManager[IO[bytes]]], name: str) -> None:
        self._opened, self._name = opened, name
        with opened() as stream:
            start = stream.read(len(_MAGIC) + 2)
            width = _LENGTH_BYTES.get(start.removeprefix(_MAGIC), 0)
            length = int.from_bytes(stream.read(width), "little")
            header = stream.read(min(length, _MAX_HEADER_BYTES))
        kind, order, shape = (part.search(header) for part in (_TYPE, _ORDER, _SHAPE))
        if not (kind and order and shape and len(header) == length and header.endswith(b"\n")):
            raise self._damaged("it has no whole .npy header")
        try:
            self.dtype = np.dtype((kind[1] or b"O").decode())
        except TypeError:
            raise self._damaged("its header names no type") from None
        self.shape = tuple(map(int, re.findall(rb"\d+", shape[1])))
        self._offset = len(start) + width + length
        self._transposed = order[1] == b"True" and len(self.shape) > 1

    def whole(self) -> Any:
        with self._data() as stream:
            stream.read(self._offset)
            values = self._take(stream, math.prod(self.shape))
            self._check_end(stream)
        return values.reshape(self.shape, order="F" if self._transposed else "C")

    def rows(self) -> Iterator[Any]:
        with self._data() as stream:
            stream.read(self._offset)
            for block in (self._transposed_blocks if self._transposed else self._blocks)(stream):
                yield from block

    def _data(self) -> AbstractContextManager[IO[bytes]]:
        if self.dtype.hasobject:
            raise FrameError(f"{self._name}: is not a plain array of real numbers. Save it as one.")
        return self._opened()

    def _steps(self, block_bytes: int) -> Iterator[tuple[int, int]]:
        """The first row of each block, and its number of rows."""
        step = 1 + block_bytes // max(1, math.prod(self.shape[1:]) * self.dtype.itemsize)
        for first in range(0, self.shape[0], step):
            yield first, min(step, self.shape[0] - first)

    def _blocks(self, stream: IO[bytes]) -> Iterator[Any]:
        for first, count in self._steps(BUFFER_BYTES):
            block = self._take(stream, count * math.prod(self.shape[1:]))
            if first + count == self.shape[0]:
                self._check_end(stream)
            yield block.reshape(count, *self.shape[1:])

    def _transposed_blocks(self, stream: IO[bytes]) -> Iterator[Any]:
        """In Fortran's order a row is spread over the whole file, so it takes a copy to seek in."""
        size, width = self.dtype.itemsize, math.prod(self.shape[1:])
        with tempfile.TemporaryFile(prefix="potflow-") as copy:
            try:
                shutil.copyfileobj(stream, copy, BUFFER_BYTES)
            except OSError as error:
                raise PotflowError(
                    f"{self._name}: {error.strerror}, while it was copied to be read. "
                    "Set TMPDIR to a larger folder, or save the array in C order."
                ) from None
            if copy.tell() != self.shape[0] * width * size:
                raise self._damaged(f"its size is not that of shape {self.shape}")
            for first, count in self._steps(_TRANSPOSED_BLOCK_BYTES):
                block = np.empty((width, count), self.dtype)
                for column in range(width):
                    copy.seek((column * self.shape[0] + first) * size)
                    block[column] = self._take(copy, count)
                yield block.reshape(*self.shape[:0:-1], count).T

    def _take(self, stream: IO[bytes], count: int) -> Any:
        data = read_up_to(stream, count * self.dtype.itemsize)
        if len(data) < count * self.dtype.itemsize:
            raise self._damaged(f"it holds less than its shape, {self.shape}")
        return np.frombuffer(data, self.dtype)

    def _check_end(self, stream: IO[bytes]) -> None:
        if stream.read(1):
            raise self._damaged(f"it holds more than its shape, {self.shape}")

    def _damaged(self, cause: str) -> FrameError:
        return FrameError(f"{self._name}: cut short or damaged ({cause}). Copy or save it again.")
