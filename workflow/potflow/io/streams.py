"""Checks that a bzip2, xz or zstd file is read to its end.

Each may be several streams in a row, as pbzip2 and `cat` write them. `bz2.open` and `lzma.open`
take a damaged later stream for the end of the file, and indexed_bzip2 skips a block whose first
bytes are damaged, so each would lose structures and say nothing.
"""

import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

_READ_BYTES = 1 << 16
_BZIP2_HEADER_BITS = 32
_BZIP2_END_MARK = 0x177245385090


class Streams(io.RawIOBase):
    """Decompresses stream after stream. Nothing but zeros may lie between or after them."""

    def __init__(self, packed: IO[bytes], decompressor: Callable[[], Any]) -> None:
        self._packed, self._new = packed, decompressor
        self._current = decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            packed = b""
            if self._current.eof:
                packed = self._current.unused_data.lstrip(b"\0")
                while not packed:
                    if not (more := self._packed.read(_READ_BYTES)):
                        return 0
                    packed = more.lstrip(b"\0")
                self._current = self._new()
            elif self._current.needs_input and not (packed := self._packed.read(_READ_BYTES)):
                raise EOFError("it ends early")
            data = self._current.decompress(packed, len(buffer))
        buffer[: len(data)] = data
        return len(data)


def blocks_cover_file(path: Path, offsets: Iterable[int]) -> bool:
    """Whether the bzip2 blocks at these bit offsets form whole streams that fill the file."""
    size = 8 * path.stat().st_size
    stream_start: int | None = 0
    combined = 0
    with path.open("rb") as stream:
        for offset in sorted(offset for offset in offsets if offset < size):
            if stream_start is not None and offset != stream_start + _BZIP2_HEADER_BITS:
                return False
            # A block starts with a mark of 48 bits and a CRC of 32, and so does a stream's end.
            stream.seek(offset // 8)
            bits = int.from_bytes(stream.read(11).ljust(11, b"\0")) >> (8 - offset % 8)
            mark, crc = bits >> 32 & (1 << 48) - 1, bits & 0xFFFFFFFF
            if mark != _BZIP2_END_MARK:
                stream_start, combined = None, (combined << 1 & 0xFFFFFFFF | combined >> 31) ^ crc
            elif crc == combined:
                stream_start, combined = (offset + 80 + 7) // 8 * 8, 0
            else:
                return False
    return stream_start == size
