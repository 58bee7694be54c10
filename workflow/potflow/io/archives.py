"""Streams a file, or the members of a tar or zip archive. Nothing is unpacked by name."""

import io
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from potflow.errors import PotflowError
from potflow.io import names
from potflow.io.compression import (
    BUFFER_BYTES,
    DAMAGE,
    checked,
    damaged,
    decompressed,
    drain,
    is_compressed,
)
from potflow.io.limits import MAX_NESTING
from potflow.io.member import HEAD_BYTES, Member, Scratch, open_member

ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_ZIP_DAMAGE = (*DAMAGE, NotImplementedError, OverflowError, struct.error)


def is_archive(head: bytes) -> bool:
    return head.startswith(ZIP) or head[257:262] == b"ustar"


def read_members(
    path: Path, name: str, scratch: Scratch, threads: int, passed_over: Callable[[str], None]
) -> Iterator[Member]:
    """The file itself or, of an archive, each member but notes and backups.

    A member is named `<name>/<its path in the archive>`.
    """
    with open_member(path, name, scratch, threads) as member:
        yield from _Level(passed_over).opened(member)


def check_intact(path: Path, name: str) -> None:
    """Read `path` to its last checksum, and refuse it if it is cut short or damaged."""
    with Scratch() as scratch:
        for member in read_members(path, name, scratch, 1, passed_over=lambda name: None):
            if member.compressed or not member.path:
                drain(member.stream)


@contextmanager
def open_zip(path: Path, name: str) -> Iterator[zipfile.ZipFile]:
    with ExitStack() as stack:
        try:
            archive = stack.enter_context(zipfile.ZipFile(path))
            # The directory has no CRC, and zipfile would not miss an entry that it had lost.
            with path.open("rb") as stream:
                stream.seek(max(0, path.stat().st_size - (1 << 17)))
                _, _, ending = stream.read().rpartition(ZIP[1])
            if int.from_bytes(ending[6:8], "little") not in (len(archive.infolist()), 0xFFFF):
                raise ValueError("an entry is lost")
            for entry in archive.infolist():
                if entry.flag_bits & 1:
                    raise PotflowError(f"{name}: is encrypted. Unpack it with its password.")
                archive.open(entry).close()  # compares the directory's name with the entry's own
        except _ZIP_DAMAGE as error:
            raise damaged(name, error) from None
        yield archive


@dataclass(frozen=True)
class _Level:
    """One depth of archives within archives."""

    passed_over: Callable[[str], None]
    depth: int = 0

    def opened(self, member: Member) -> Iterator[Member]:
        if not is_archive(member.head):
            yield member
        elif self.depth >= MAX_NESTING:
            raise PotflowError(
                f"{member.name}: archives nested too deeply, past the limit of {MAX_NESTING}. "
                "Unpack the outer ones."
            )
        elif member.head.startswith(ZIP):
            yield from self._of_zip(member)
        else:
            yield from self._of_tar(member)

    def _of_zip(self, outer: Member) -> Iterator[Member]:
        with outer.on_disk() as path, open_zip(path, outer.name) as archive:
            entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
            if entries and all(
                e.filename.endswith(".npy") and "/" not in e.filename for e in entries
            ):
                yield replace(outer, path=path, compressed=False)  # an npz file
                return
            for entry in entries:
                is_link = entry.external_attr >> 28 == 0o12
                if not entry.is_dir() and self._wanted(outer, entry.filename, not is_link):
                    with archive.open(entry) as content:
                        yield from self._inner(outer, entry.filename, content, entry.file_size)

    def _of_tar(self, outer: Member) -> Iterator[Member]:
        try:
            # Reading on past the end marker finds archives joined by `cat`, and reaches the
            # decompressor's last checksum.
            with tarfile.open(
                fileobj=outer.stream, mode="r|", tarinfo=_StrictHeader, ignore_zeros=True
            ) as archive:
                while (entry := archive.next()) is not None:
                    archive.members.clear()  # type: ignore[attr-defined]  # or it keeps them all
                    if not entry.isdir() and self._wanted(outer, entry.name, entry.isfile()):
                        content = archive.extractfile(entry)
                        yield from self._inner(outer, entry.name, content, entry.size)
        except tarfile.TarError as error:
            raise damaged(outer.name, error) from None

    def _wanted(self, outer: Member, inside: str, is_file: bool) -> bool:
        if is_file and not (names.is_note(inside) or names.is_backup(inside)):
            return True
        if not names.is_clutter(inside):
            self.passed_over(f"{outer.name}/{_tidy(inside)}")
        return False

    def _inner(self, outer: Member, inside: str, content: Any, size: int) -> Iterator[Member]:
        inside = _tidy(inside)
        name, place = f"{outer.name}/{inside}", f"{outer.place}/{names.uncompressed(inside)}"
        if size <= BUFFER_BYTES:
            # The short way, for archives of a hundred thousand small files.
            try:
                data = content.read()
            except _ZIP_DAMAGE as error:
                raise damaged(outer.name, error) from None
            content = io.BytesIO(data)
            if not (is_compressed(data) or is_archive(data)):
                yield Member(name, place, data[:HEAD_BYTES], content, outer.scratch)
                return
        with decompressed(checked(content, outer.name), name) as stream:
            head = stream.peek(HEAD_BYTES)[:HEAD_BYTES]
            member = Member(name, place, head, stream, outer.scratch)
            yield from replace(self, depth=self.depth + 1).opened(member)


def _tidy(inside: str) -> str:
    return "/".join(part for part in inside.split("/") if part not in ("", "."))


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

    def _proc_member(self, archive: Any) -> Any:
        # tarfile reads a long name or an extended header whole, however long it claims to be.
        extended = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, *b"x g X".split())
        if self.size < 0 or (self.type in extended and self.size > 16 * BUFFER_BYTES):
            raise tarfile.ReadError(f"a header of {self.size} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]
