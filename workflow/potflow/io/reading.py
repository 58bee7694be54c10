"""Tells the formats apart. Reading is split in two, so that other processes can do the parsing."""

from collections.abc import Callable, Iterator
from typing import Any

from potflow.io.archives import read_members
from potflow.io.formats import extxyz, npz, qm9
from potflow.io.formats.npz import ArrayFrame
from potflow.io.frames import Frame, split_frames
from potflow.io.labels import Labels
from potflow.io.lookalikes import looks_like
from potflow.io.sources import SourceFile
from potflow.structure import Structure

_ZIP = b"PK\x03\x04"

AnyFrame = Frame | ArrayFrame


def read_frames(
    file: SourceFile, labels: Labels, threads: int, passed_over: Callable[[str], None]
) -> Iterator[AnyFrame]:
    stream: Any
    for name, stream in read_members(file.path, file.name, threads, passed_over):
        if hasattr(stream, "peek") and stream.peek(len(_ZIP)).startswith(_ZIP):
            yield from npz.read(stream, name, labels)
        else:
            yield from split_frames(stream, name)


def parse(frame: AnyFrame, labels: Labels) -> Structure:
    if isinstance(frame, ArrayFrame):
        return npz.check_finite(frame.structure)
    return (extxyz if frame.qm9_index is None else qm9).parse(frame, labels)


def overlooked(frame: AnyFrame, labels: Labels, label: str) -> str | None:
    """For a frame that did not give `label`: what to say, if it seems to have it all the same."""
    if isinstance(frame, ArrayFrame):
        # It has no cell, and reading has already refused an energy under another name.
        names = [name for name in frame.arrays if label == "forces" and looks_like(label, name)]
    elif label == "energy":
        return extxyz.overlooked_energy(frame, labels)
    else:
        names = extxyz.lookalikes(frame, label)
    if not names:
        return None
    listed = ", ".join(f"`{name}`" for name in names)
    setting = "virial" if "virial" in names[0].lower() else label
    return (
        f"{frame.file}: a frame gives no {label}, but has {listed}. "
        f"To use it, add `keys: {{{setting}: {names[0]}}}` under the dataset."
    )
