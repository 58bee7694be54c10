"""Tells the formats apart. Reading is split in two, so that other processes can do the parsing."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from potflow.io.archives import read_members
from potflow.io.formats import extxyz, npz, qm9
from potflow.io.frames import Frame, split_frames
from potflow.io.labels import Labels
from potflow.io.sources import SourceFile
from potflow.structure import Structure

_ZIP = b"PK\x03\x04"


class ArrayFrame(NamedTuple):
    """A frame of a binary file, which needs no parsing. It answers as a text frame does."""

    file: str
    number: int
    structure: Structure
    qm9_index: None = None

    @property
    def id(self) -> str:
        return self.structure.id

    @property
    def atoms(self) -> Any:
        return self.structure.numbers


AnyFrame = Frame | ArrayFrame


def read_frames(
    file: SourceFile, labels: Labels, threads: int, passed_over: Callable[[str], None]
) -> Iterator[AnyFrame]:
    stream: Any
    for name, stream in read_members(file.path, file.name, threads, passed_over):
        if hasattr(stream, "peek") and stream.peek(len(_ZIP)).startswith(_ZIP):
            yield from (ArrayFrame(name, *n) for n in enumerate(npz.read(stream, name, labels)))
        else:
            yield from split_frames(stream, name)


def parse(frame: AnyFrame, labels: Labels) -> Structure:
    if isinstance(frame, ArrayFrame):
        return npz.check_finite(frame.structure)
    return (extxyz if frame.qm9_index is None else qm9).parse(frame, labels)
