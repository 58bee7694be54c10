"""HDF5 keeps text of varying length in heaps, which its library trusts. These are the checks."""

import io
import os
from typing import Any

import numpy as np

from potflow.io.compression import BUFFER_BYTES

_HEAP = b"GCOL\x01"
_HEAP_HEADER_BYTES = 16  # of the heap, and of each object in it


class GuardedFile(io.FileIO):
    """The library reads through this, and would loop for ever on a garbled heap."""

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer) or 0
        if bytes(memoryview(buffer)[: len(_HEAP)]) == _HEAP:
            self._check_heap(start)
        return count

    def check_lengths(self, start: int, size: int, longest: int) -> None:
        """Of the texts that these bytes refer to. The library allocates whatever they claim."""
        for place in range(start, start + size, BUFFER_BYTES):
            data = os.pread(self.fileno(), min(BUFFER_BYTES, start + size - place), place)
            # A reference is four words, of which the length is the first.
            if (np.frombuffer(data, "<u4")[::4] > longest).any():
                raise OSError("a text's length is garbled")

    def _check_heap(self, start: int) -> None:
        end, place = start + self._header(start)[1], start + _HEAP_HEADER_BYTES
        while place + _HEAP_HEADER_BYTES <= end:
            index, size = self._header(place)
            # Object 0 is the free space, whose size counts its header.
            step = _HEAP_HEADER_BYTES + -(-size // 8) * 8 if index else size
            if not _HEAP_HEADER_BYTES <= step <= end - place:
                raise OSError("a heap of text is garbled")
            place += step

    def _header(self, place: int) -> tuple[int, int]:
        data = os.pread(self.fileno(), _HEAP_HEADER_BYTES, place)
        return int.from_bytes(data[:2], "little"), int.from_bytes(data[8:], "little")
