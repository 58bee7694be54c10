"""Streams a file, or the members of a tar archive, through any compression. Nothing is unpacked."""

import bz2
import gzip
import io
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

import indexed_bzip2

from potflow.errors import PotflowError
from potflow.io.sources import is_clutter, is_data, unreadable
from potflow.io.streams import Streams, blocks_cover_file

_BUFFER_BYTES = 1 << 20
_MAX_NESTING = 4
_DAMAGE = (
    tarfile.TarError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    zlib.error,
)


class _Checked(io.RawIOBase):
    """Turns whatever a decompressor raises on bad data into one clear error."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._name = stream, name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except _DAMAGE as error:
            raise _damaged(self._name, error) from None
        buffer[: len(data)] = data
        return len(data)


def _damaged(name: str, cause: object) -> PotflowError:
    # indexed_bzip2 reports an early end with no message but the name of its C++ class.
    detail = " ".join(str(cause).split())[:120].replace("std::exception", "it ends early")
    return PotflowError(f"{name}: cut short or damaged ({detail}). Copy or download it again.")


class _StrictHeader(tarfile.TarInfo):
    """After the first member, tarfile takes a cut or garbled header for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            kind = type(error).__name__
            if kind == "EOFHeaderError":
                archive.end_marker_seen = True
            elif kind != "EmptyHeaderError":
                raise tarfile.ReadError(error) from None
            elif not getattr(archive, "end_marker_seen", False):
                raise tarfile.ReadError("no end-of-archive marker") from None
            raise
        archive.end_marker_seen = False
        return header


@contextmanager
def _decompressed(
    stream: io.BufferedReader, name: str, path: Path | None, threads: int
) -> Iterator[io.BufferedReader]:
    magic = stream.peek(6)[:6]
    inner: Any
    if magic.startswith(b"BZh") and path and threads > 1:
        with indexed_bzip2.open(str(path), parallelization=threads) as inner:
            yield io.BufferedReader(_Checked(inner, name), _BUFFER_BYTES)
            if not blocks_cover_file(path, inner.block_offsets()):
                check_intact(path, name)
        return
    if magic.startswith(b"BZh"):
        inner = Streams(stream, bz2.BZ2Decompressor)
    elif magic.startswith(b"\x1f\x8b"):
        inner = gzip.GzipFile(fileobj=stream)
    elif magic.startswith(b"\xfd7zXZ\x00"):
        inner = Streams(stream, lzma.LZMADecompressor)
    else:
        yield stream
        return
    with inner:
        yield io.BufferedReader(_Checked(io.BufferedReader(inner), name), _BUFFER_BYTES)


def check_intact(path: Path, name: str) -> None:
    """Read `path` to its last checksum, and refuse it if it is cut short or damaged."""
    for _, stream in read_members(path, name, 1, passed_over=lambda name: None):
        while stream.read(_BUFFER_BYTES):
            pass


def read_members(
    path: Path, name: str, threads: int, passed_over: Callable[[str], None]
) -> Iterator[tuple[str, IO[bytes]]]:
    """Each data file in `path`, as its name and a stream that lasts until the next is asked for.

    A member is named `<name>/<its path in the archive>`.
    """
    try:
        stream = path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from None
    with stream:
        yield from _members(stream, name, path, threads, passed_over, depth=0)


def _members(
    packed: io.BufferedReader,
    name: str,
    path: Path | None,
    threads: int,
    passed_over: Callable[[str], None],
    depth: int,
) -> Iterator[tuple[str, IO[bytes]]]:
    if depth > _MAX_NESTING:
        raise PotflowError(f"{name}: archives nested too deeply. Unpack the outer ones.")
    with _decompressed(packed, name, path, threads) as stream, ExitStack() as stack:
        if stream.peek(512)[257:262] != b"ustar":
            yield name, stream
            return
        try:
            # Reading on past the end marker finds archives joined by `cat`, and reaches the
            # decompressor's last checksum.
            archive = stack.enter_context(
                tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictHeader, ignore_zeros=True)
            )
            while (member := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                inside = PurePosixPath(member.name.lstrip("/"))
                full_name = f"{name}/{inside}"
                if not (member.isfile() and is_data(inside)):
                    if not member.isdir() and not is_clutter(inside):
                        passed_over(full_name)
                    continue
                content: Any = archive.extractfile(member)
                if member.size <= _BUFFER_BYTES and inside.suffix.lower() == ".xyz":
                    yield full_name, io.BytesIO(content.read())
                else:
                    content = io.BufferedReader(_Checked(content, name), _BUFFER_BYTES)
                    yield from _members(content, full_name, None, 1, passed_over, depth + 1)
        except tarfile.TarError as error:
            raise _damaged(name, error) from None
