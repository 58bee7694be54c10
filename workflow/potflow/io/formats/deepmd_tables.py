"""One file of a DeePMD system, as text or .npy, with a row for each frame."""

import math
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, NamedTuple

from potflow.errors import warn
from potflow.io.formats.npy import Npy
from potflow.io.limits import MAX_LINE_BYTES
from potflow.io.member import Kept
from potflow.io.raw import FrameError
from potflow.io.values import Words

_BYTES_PER_NUMBER = 48  # NumPy writes 26


class Rows(NamedTuple):
    """A row is an array, or words that are parsed later, or a Misfit."""

    name: str
    frames: int
    rows: Iterator[Any]


class Misfit(NamedTuple):
    cause: str


def lines_of(member: Kept, width: int) -> Iterator[bytes]:
    """Those with text, less comments. Each may be as long as `width` numbers."""
    with member.lines(max(MAX_LINE_BYTES, width * _BYTES_PER_NUMBER)) as stream:
        for line in stream:
            text = line.removeprefix(BOM_UTF8).partition(b"#")[0]
            if text and not text.isspace():
                yield text


def count_lines(member: Kept, width: int) -> int:
    count, before, last = 0, b"", b""
    for line in lines_of(member, width):
        count, before, last = count + 1, last, line
    if last and not last[-1:].isspace():
        ending = [*before.rsplit(None, 1)[-1:], *last.rsplit(None, 2)[-2:]]
        decimals = [len(word.partition(b".")[2]) for word in ending[-2:]]
        if decimals[-1] < decimals[0]:
            warn(
                f"{member.name}: the last line has no line end, so its last number may be cut "
                "short. Check it, and end the line."
            )
    return count


def rows_of(member: Kept, width: int) -> Rows:
    """They are counted first: a row that is lost would put each label after it on a wrong frame."""
    if member.place.lower().endswith(".raw"):
        return Rows(member.name, count_lines(member, width), _text_rows(member, width))
    array = Npy(member.open, member.name)
    shape = array.shape
    if array.dtype.kind not in "fiu":
        raise FrameError(f"{member.name}: is not a plain array of real numbers. Save it as one.")
    if shape[:1] == (0,):
        return Rows(member.name, 0, iter(()))
    if shape and math.prod(shape[1:]) == width and shape[2:] in ((), (3,), (1,)):
        return Rows(member.name, shape[0], array.rows())
    if shape in ((width,), (width / 3, 3)) or (shape == () and width == 1):
        return Rows(member.name, 1, iter([array.whole()]))
    raise FrameError(
        f"{member.name}: has shape {shape}, not (frames, {width}). "
        "Check that it and type.raw are of one system."
    )


def _text_rows(member: Kept, width: int) -> Iterator[Words | Misfit]:
    for words in map(bytes.split, lines_of(member, width)):
        if len(words) == width:
            yield Words(words, width)
        else:
            yield Misfit(f"its row in {member.name} has {len(words)} numbers, not {width}")
