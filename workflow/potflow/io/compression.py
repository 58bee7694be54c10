"""Opens a file through any compression, and refuses one that is cut short or damaged."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import indexed_bzip2
from backports import zstd

from potflow.errors import PotflowError
from potflow.io.streams import Streams, blocks_cover_file

BUFFER_BYTES = 1 << 20
DAMAGE = (
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    zstd.ZstdError,
)
_MAGIC = re.compile(
    rb"(?P<bz2>BZh)|(?P<gz>\x1f\x8b)|(?P<xz>\xfd7zXZ\0)|(?P<zst>\x28\xb5\x2f\xfd|[P-_]\x2a\x4d\x18)"
)
_DECOMPRESSORS = {
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zst": zstd.ZstdDecompressor,
}


class _Checked(io.RawIOBase):
    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._name = stream, name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except DAMAGE as error:
            raise damaged(self._name, error) from None
        buffer[: len(data)] = data
        return len(data)


def checked(stream: Any, name: str) -> io.BufferedReader:
    """Turns whatever a decompressor raises on bad data into one clear error."""
    return io.BufferedReader(_Checked(stream, name), BUFFER_BYTES)


def damaged(name: str, cause: object) -> PotflowError:
    # indexed_bzip2 reports an early end with no message but the name of its C++ class.
    detail = " ".join(str(cause).split())[:120].replace("std::exception", "it ends early")
    return PotflowError(f"{name}: cut short or damaged ({detail}). Copy or download it again.")


def unreadable(path: Path, error: OSError) -> PotflowError:
    return PotflowError(f"{path}: {error.strerror}. Check the path and its permissions.")


def open_file(path: Path) -> io.BufferedReader:
    try:
        return io.BufferedReader(io.FileIO(path), BUFFER_BYTES)
    except OSError as error:
        raise unreadable(path, error) from None


def is_compressed(head: bytes) -> bool:
    return bool(_MAGIC.match(head))


@contextmanager
def decompressed(
    stream: io.BufferedReader, name: str, path: Path | None = None, threads: int = 1
) -> Iterator[io.BufferedReader]:
    """`stream` itself, if it is not compressed. Given its `path`, bzip2 uses `threads`."""
    magic = _MAGIC.match(stream.peek(8))
    inner: Any
    if magic is None:
        yield stream
    elif magic.lastgroup == "bz2" and path and threads > 1:
        with indexed_bzip2.open(str(path), parallelization=threads) as inner:
            yield checked(inner, name)
            if not blocks_cover_file(path, inner.block_offsets()):
                with decompressed(stream, name) as strictly:
                    drain(strictly)
    else:
        if magic.lastgroup == "gz":
            inner = gzip.GzipFile(fileobj=stream)
        else:
            inner = Streams(stream, _DECOMPRESSORS[str(magic.lastgroup)])
        with inner:
            yield checked(io.BufferedReader(inner), name)


def drain(stream: IO[bytes]) -> None:
    """Read to the end, where the checksums are."""
    while stream.read(BUFFER_BYTES):
        pass
