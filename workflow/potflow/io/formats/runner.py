"""The `input.data` of RuNNer and n2p2: structures between `begin` and `end`, in unstated units."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass, field

from potflow.errors import warn
from potflow.io.limits import MAX_ATOMS
from potflow.io.member import Member
from potflow.io.raw import Dialect, Fault, RawFrame, at
from potflow.io.values import Words, as_text, parse_elements

_RUNNER = Dialect("RuNNer", asks={"energy": "Hartree", "length": "Bohr"})
_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s*+(?:[#!]|c\s|comment\b)[^\n]*+)*+\s*+begin(?:[ \t][^\n]*+)?\r?\n"
    rb"(?:\s*+[#!][^\n]*+)*+\s*+(?:atom|lattice|comment|c|energy|charge)\s",
    re.IGNORECASE,
)
_COLUMN = re.compile(rb"([a-z_][\w-]*)(?:\(([1-9]\d{0,3})\))?")
# In the fixed layout, the two columns after the element are its charge and an unused energy.
_USUAL_COLUMNS = {"position": (0, 3), "element": (3, 1), "forces": (6, 3)}
_SPELLINGS = {"positions": "position", "elements": "element", "force": "forces"}


@dataclass
class _Block:
    """The lines of one structure, less their keywords. `fault` is the first that was found."""

    line: int
    declared: list[bytes]
    atoms: list[list[bytes]] = field(default_factory=list)
    lattice: list[bytes] = field(default_factory=list)
    info: dict[str, bytes] = field(default_factory=dict)
    fault: str | None = None

    def add(self, keyword: bytes, words: list[bytes], line: int) -> None:
        if self.fault:
            return
        if keyword == b"atom" and len(self.atoms) < MAX_ATOMS:
            self.atoms.append(words)
        elif keyword == b"atom":
            self.fault = f"has more than {MAX_ATOMS:,} atoms, which is past the limit. Remove it"
        elif keyword == b"lattice" and len(words) == 3 and len(self.lattice) < 9:
            self.lattice += words
        elif keyword == b"lattice":
            self.fault = (
                f"line {line} is not one of three `lattice` lines of three numbers. Mend it"
            )
        elif keyword not in (b"energy", b"charge"):
            self.fault = (
                f"line {line} starts with {as_text(keyword[:40])!r}, which is no keyword of "
                "RuNNer. Mend it, or make it a `comment`"
            )
        elif len(words) != 1 or keyword.decode() in self.info:
            self.fault = f"line {line} must be its only `{keyword.decode()}`, one number. Mend it"
        else:
            self.info[keyword.decode()] = words[0]


def recognises(member: Member) -> bool:
    return bool(_START.match(member.head))


def read(member: Member) -> Iterator[RawFrame | Fault]:
    for number, block in enumerate(_blocks(member)):
        try:
            yield _frame(block, member.name, number)
        except ValueError as error:
            yield Fault(member.name, number, f"{at(member.name, number, block.line)}: {error}.")


def _blocks(member: Member) -> Iterator[_Block]:
    block, warned = None, False
    for line, text in enumerate(member.lines(), 1):
        words = text.removeprefix(BOM_UTF8).partition(b"#")[0].partition(b"!")[0].split()
        if not words or (keyword := words[0].lower()) in (b"comment", b"c"):
            continue
        if keyword == b"begin":
            if block:
                block.fault = block.fault or f"has no `end` before line {line}. Mend or remove it"
                yield block
            block = _Block(line, [word.lower() for word in words[1:] if b"=" not in word])
            continue
        block = block or _Block(line, [], fault="does not start with `begin`. Mend that line")
        if keyword == b"end":
            yield block
            block = None
        elif keyword not in (b"stress", b"virial"):
            block.add(keyword, words[1:], line)
        elif not warned:
            warned = True
            warn(
                f"{member.name}, line {line}: `{keyword.decode()}` lines are not read, as RuNNer's "
                "format fixes neither their sign nor their unit. To use them, convert to extxyz."
            )
    if block:
        block.fault = "the file ends before its `end`. Copy it again, or remove this frame"
        yield block


def _frame(block: _Block, file: str, number: int) -> RawFrame:
    if block.fault:
        raise ValueError(block.fault)
    if not block.atoms:
        raise ValueError("has no atoms. Remove it")
    if len(block.lattice) not in (0, 9):
        raise ValueError(f"has {len(block.lattice) // 3} `lattice` lines. Give three, or none")
    columns, width = _columns(block.declared) if block.declared else (_USUAL_COLUMNS, 9)
    for atom, words in enumerate(block.atoms):
        if len(words) != width:
            raise ValueError(
                f"atom {atom} has {len(words)} values, not {width}. Mend its line, or name the "
                "columns, as in `begin position(3) element forces(3)`"
            )
    values = {
        name: Words([word for words in block.atoms for word in words[start : start + size]], size)
        for name, (start, size) in columns.items()
    }
    numbers, positions = parse_elements(values.pop("element").words), values.pop("position")
    cell = Words(block.lattice, 3) if block.lattice else None
    return RawFrame(
        file, number, _RUNNER, numbers, positions, cell, None, block.info, values, line=block.line
    )


def _columns(declared: list[bytes]) -> tuple[dict[str, tuple[int, int]], int]:
    """RuNNer 2 names them after `begin`. Gives the start and width of each, and their total."""
    columns: dict[str, tuple[int, int]] = {}
    start = 0
    for word in declared:
        match = _COLUMN.fullmatch(word)
        if not match or (name := _SPELLINGS.get(as_text(match[1]), as_text(match[1]))) in columns:
            break
        columns[name] = start, int(match[2] or 1)
        start += columns[name][1]
    widths = [columns.get(name, (0, 0))[1] for name in ("position", "element")]
    if len(columns) < len(declared) or widths != [3, 1]:
        raise ValueError(
            "what follows `begin` must name distinct columns, as in "
            "`begin position(3) element forces(3)`. Mend it"
        )
    return columns, start
