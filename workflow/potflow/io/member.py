"""One file for a format to read, whether it lies on disk or in an archive."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from potflow.errors import PotflowError
from potflow.io.compression import BUFFER_BYTES, decompressed, open_file
from potflow.io.limits import MAX_LINE_BYTES
from potflow.io.names import uncompressed

HEAD_BYTES = 1 << 16


class _ShortLines(io.RawIOBase):
    def __init__(self, stream: IO[bytes], name: str, limit: int) -> None:
        self._stream, self._name, self._limit = stream, name, limit
        self._unended = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        first = data.find(b"\n")
        self._unended += len(data) if first < 0 else first
        if self._unended > self._limit:
            raise PotflowError(
                f"{self._name}: has a line of more than {self._limit >> 20} MiB, which is past "
                "the limit. Check that it is a text file of structures."
            )
        if first >= 0:
            self._unended = len(data) - data.rfind(b"\n") - 1
        buffer[: len(data)] = data
        return len(data)


def short_lines(stream: IO[bytes], name: str, limit: int = MAX_LINE_BYTES) -> IO[bytes]:
    """The same bytes, safe to read by lines: an endless one is refused."""
    return io.BufferedReader(_ShortLines(stream, name, limit), BUFFER_BYTES)


class Scratch(ExitStack):
    """Temporary copies. Their names are ours, whatever an archive calls its members."""

    _folder: str | None = None

    def copy_of(self, stream: IO[bytes]) -> Path:
        if self._folder is None:
            self._folder = self.enter_context(tempfile.TemporaryDirectory(prefix="potflow-"))
        descriptor, name = tempfile.mkstemp(dir=self._folder)
        try:
            with io.FileIO(descriptor, "w") as raw, io.BufferedWriter(raw) as copy:
                shutil.copyfileobj(stream, copy, BUFFER_BYTES)
        except OSError as error:
            raise PotflowError(
                f"{self._folder}: {error.strerror}, while a packed file was copied there to be "
                "read. Set TMPDIR to a larger folder, or unpack the data."
            ) from None
        return Path(name)


class Kept(NamedTuple):
    """A member that can still be read after its archive has gone by."""

    name: str
    place: str
    head: bytes
    path: Path

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with open_file(self.path) as packed, decompressed(packed, self.name) as stream:
            yield stream

    @contextmanager
    def lines(self, limit: int = MAX_LINE_BYTES) -> Iterator[IO[bytes]]:
        with self.open() as stream:
            yield short_lines(stream, self.name, limit)


@dataclass(slots=True)
class Member:
    """Its `stream` is decompressed, goes only forward, and lasts until the next member.

    `name` is for ids and messages. `place` tells which files lie together: it is the absolute
    path, on through any archives, less a suffix of compression. `head` is the start of the
    stream. `path` is the file on disk that holds it alone, if one does; it may be `compressed`.
    """

    name: str
    place: str
    head: bytes
    stream: IO[bytes]
    scratch: Scratch
    path: Path | None = None
    compressed: bool = False

    def lines(self) -> IO[bytes]:
        whole = isinstance(self.stream, io.BytesIO)  # and so too small for a line past the limit
        return self.stream if whole else short_lines(self.stream, self.name)

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """As a plain file, for a library that must seek."""
        if self.path and not self.compressed:
            yield self.path
            return
        copy = self.scratch.copy_of(self.stream)
        try:
            yield copy
        finally:
            copy.unlink(missing_ok=True)

    def kept(self) -> Kept:
        path = self.path or self.scratch.copy_of(self.stream)
        return Kept(self.name, self.place, self.head[:4096], path)


@contextmanager
def open_member(path: Path, name: str, scratch: Scratch, threads: int = 1) -> Iterator[Member]:
    """A file on disk, which may be an archive."""
    place = uncompressed(Path(os.path.normpath(path.absolute())).as_posix())
    with open_file(path) as packed, decompressed(packed, name, path, threads) as stream:
        head = stream.peek(HEAD_BYTES)[:HEAD_BYTES]
        yield Member(name, place, head, stream, scratch, path, stream is not packed)
