"""ASE's ULM files: a table of offsets, each to the JSON of an item, which points to its arrays."""

import os
import struct
from typing import IO, Any

from potflow.io.formats.ase_values import array_at, decoder
from potflow.io.limits import MAX_ATOMS

_MAX_BYTES = 3 * 8 * MAX_ATOMS
_DECODER = decoder()


class Ulm:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._size = stream, stream.seek(0, os.SEEK_END)

    def read(self, start: int, count: int) -> bytes:
        if not 0 <= start <= start + count <= self._size:
            raise ValueError("it points past the end of the file")
        if count > _MAX_BYTES:
            raise ValueError(f"it is larger than a frame of {MAX_ATOMS:,} atoms")
        self._stream.seek(start)
        return self._stream.read(count)

    def integer(self, start: int) -> int:
        return struct.unpack("<q", self.read(start, 8))[0]

    def count(self) -> int:
        return self.integer(32)

    def item(self, number: int) -> dict[str, Any]:
        start = self.integer(self.integer(40) + 8 * number)
        item = _DECODER.decode(self.read(start + 8, self.integer(start)).decode())
        if not item.get("_little_endian", True):
            raise ValueError("it is big-endian, which `ase convert` can mend")
        return item

    def value(self, item: dict[str, Any], key: str) -> Any:
        """A name that ends in a dot is of an array that lies elsewhere."""
        if f"{key}." in item:
            return array_at(self.read, *item[f"{key}."]["ndarray"])
        return item[key]
