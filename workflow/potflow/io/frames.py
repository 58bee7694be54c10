"""Cuts an XYZ-like stream into frames, cheaply, so that other processes can parse them."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import IO, NamedTuple

from potflow.errors import warn
from potflow.io.limits import MAX_ATOMS
from potflow.io.raw import Fault, FrameError, at

_COUNT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\+?0*([1-9][0-9]{0,17})\s*")
_QM9_TAGS = (b"gdb", b"gdb9")
_QM9_TRAILING_LINES = 3


class Frame(NamedTuple):
    """`number` counts from 0, as ASE does. `line` is that of the atom count, from 1."""

    file: str
    number: int
    line: int
    comment: bytes
    atoms: list[bytes]
    qm9_index: int | None

    @property
    def size(self) -> int:
        return len(self.atoms)

    def refusal(self, message: str) -> FrameError:
        return FrameError(f"{at(self.file, self.number, self.line)}: {message}")

    def rows(self, columns: int) -> list[list[bytes]]:
        """The words of each atom's line, of which there must be `columns`."""
        rows = [line.split() for line in self.atoms]
        for atom, row in enumerate(rows):
            if len(row) != columns:
                raise self.refusal(
                    f"line {self.line + 2 + atom} has {len(row)} columns, not {columns}. "
                    "Check that line, the frame's atom count, and the columns that it declares."
                )
        return rows


class _Lines:
    """Counts the lines that were taken, and can put some back."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.taken = 0
        self._stream = stream
        self._returned: Iterator[bytes] = iter(())

    def take(self, number: int) -> list[bytes]:
        lines = list(islice(chain(self._returned, self._stream), number))
        self.taken += len(lines)
        return lines

    def next_with_text(self) -> bytes:
        """Empty at the end of the file."""
        for line in chain(self._returned, self._stream):
            self.taken += 1
            if text := line.removeprefix(BOM_UTF8).strip():
                return text
        return b""

    def put_back(self, lines: list[bytes]) -> None:
        self._returned = iter([*lines, *self._returned])
        self.taken -= len(lines)


def atom_count(text: bytes) -> int | None:
    match = _COUNT.fullmatch(text) if len(text) < 1024 else None
    return int(match[1]) if match else None


def split_frames(stream: IO[bytes], file: str) -> Iterator[Frame | Fault]:
    """After a fault, it goes on from the next line that holds only a count."""
    lines = _Lines(stream)
    text = lines.next_with_text()
    if not text:
        raise FrameError(f"{file}: empty. Remove it, or copy it again.")
    for number in count():
        start, size = lines.taken, atom_count(text)
        if size is None or size > MAX_ATOMS:
            yield Fault(file, number, f"{at(file, number, start)}: {_not_a_count(text)}")
            body: list[bytes] = []
        else:
            comment = b"".join(lines.take(1))
            index = _qm9_index(comment)
            expected = size if index is None else size + _QM9_TRAILING_LINES
            body = lines.take(expected)
            frame = Frame(file, number, start, comment, body[:size], index)
            end = lines.taken
            # A count that is too low shows only in what follows the frame.
            text = lines.next_with_text()
            cause = _misfit(frame, size, body, expected, text, lines.taken)
            if cause is None:
                if not text:
                    _check_ending(frame, body)
                    yield frame
                    return
                yield frame
                continue
            yield Fault(file, number, str(frame.refusal(cause)))
            body += [b"\n"] * (lines.taken - end - 1) + [text]
        lines.put_back(body)
        while (text := lines.next_with_text()) and atom_count(text) is None:
            pass
        if not text:
            return


def _misfit(
    frame: Frame, size: int, body: list[bytes], expected: int, after: bytes, line: int
) -> str | None:
    """Why the frame does not have the lines that its count says, if it does not."""
    if len(body) < expected:
        return (
            f"the file ends {expected - len(body)} lines short of this frame of {size} atoms. "
            "Copy it again, or remove the unfinished frame."
        )
    if frame.qm9_index is not None and body[size].lstrip()[:1].isalpha():
        return f"more than the {size} atoms that it declares. Mend the count."
    if len(after.split(None, 1)) > 1:
        return (
            f"after its {size} atoms, line {line} should start a frame with a count of atoms, but "
            f"is {repr(after[:40])[1:]}. Check that line, and this frame's atom count."
        )
    return None


def _check_ending(frame: Frame, body: list[bytes]) -> None:
    """A file with no last line end is whole if its last number is as long as the one before."""
    if frame.qm9_index is None and not body[-1][-1:].isspace():
        decimals = [len(word.partition(b".")[2]) for word in body[-1].split()[-2:]]
        if decimals[-1] < decimals[0]:
            warn(
                f"{frame.file}: the last line has no line end, so its last number may be cut "
                "short. Check it, and end the line."
            )


def _qm9_index(comment: bytes) -> int | None:
    words = comment.split(None, 2)
    if len(words) == 3 and words[0].lower() in _QM9_TAGS and words[1].isdigit():
        return int(words[1][:18])
    return None


def _not_a_count(text: bytes) -> str:
    return (
        f"expected a count of atoms from 1 to {MAX_ATOMS:,}, found {repr(text[:40])[1:]}. "
        "Mend that line."
    )
