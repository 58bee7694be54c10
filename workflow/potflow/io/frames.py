"""Cuts an XYZ-like stream into frames, cheaply, so that other processes can parse them."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import count, islice
from typing import IO, NamedTuple

from potflow.errors import PotflowError, warn

MAX_ATOMS = 10_000_000
_COUNT_LINE_BYTES = 1024
_QM9_TAGS = (b"gdb", b"gdb9")
_QM9_TRAILING_LINES = 3


class FrameError(PotflowError):
    """Text that makes no sense, which damage to its archive could explain."""


class Frame(NamedTuple):
    """`number` counts from 0, as ASE does. `line` is that of the atom count, from 1."""

    file: str
    number: int
    line: int
    comment: bytes
    atoms: list[bytes]
    qm9_index: int | None

    @property
    def id(self) -> str:
        return f"{self.file}@{self.number}"

    def refusal(self, message: str) -> PotflowError:
        return _refusal(self.file, self.number, self.line, message)

    def mismatch(self, message: str) -> PotflowError:
        """For a sound frame that does not have what the config asks for."""
        return PotflowError(str(self.refusal(message)))


def _refusal(file: str, number: int, line: int, message: str) -> PotflowError:
    return FrameError(f"{file}, frame {number} (line {line}): {message}")


def split_frames(stream: IO[bytes], file: str) -> Iterator[Frame]:
    line = 0
    for number in count():
        text = b""
        while not text:
            raw = stream.readline(_COUNT_LINE_BYTES)
            if not raw:
                if number == 0:
                    raise FrameError(f"{file}: empty. Remove it, or copy it again.")
                return
            line += 1
            text = raw.removeprefix(BOM_UTF8).strip()
        if not (text.isdigit() and 0 < int(text) <= MAX_ATOMS):
            raise _refusal(file, number, line, _not_a_count(text, number))
        size = int(text)
        comment = stream.readline()
        index = _qm9_index(comment)
        expected = size if index is None else size + _QM9_TRAILING_LINES
        lines = list(islice(stream, expected))
        frame = Frame(file, number, line, comment, lines[:size], index)
        if len(lines) < expected:
            raise frame.refusal(
                f"the file ends {expected - len(lines)} lines short of this frame of {size} atoms. "
                "Copy it again, or remove the unfinished frame."
            )
        if index is not None and lines[size].lstrip()[:1].isalpha():
            raise frame.refusal(f"more than the {size} atoms that it declares. Mend the count.")
        if index is None and not lines[-1][-1:].isspace():
            warn(
                f"{file}: the last line has no line end, so its last number may be cut short. "
                "Check it, and end the line."
            )
        yield frame
        line += 1 + expected


def _qm9_index(comment: bytes) -> int | None:
    words = comment.split(None, 2)
    if len(words) == 3 and words[0].lower() in _QM9_TAGS and words[1].isdigit():
        return int(words[1])
    return None


def _not_a_count(text: bytes, number: int) -> str:
    found = f"expected a count of atoms from 1 to {MAX_ATOMS:,}, found {repr(text[:40])[1:]}."
    if number > 0:
        return f"{found} Check the atom count of the frame before."
    if text.partition(b"\r")[0].strip().isdigit() and b"\r" in text:
        return "its lines end in a bare carriage return. Save it with Unix or Windows line ends."
    if text.lower().startswith((b"<!doctype html", b"<html")):
        return "this is a web page, not data. Download the file itself."
    if text.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "the text is UTF-16. Save it as UTF-8."
    return (
        f"{found} potflow reads extxyz, QM9 and npz files, plain or in gz, bz2, xz and tar. "
        "`ase convert` turns most other formats into extxyz."
    )
