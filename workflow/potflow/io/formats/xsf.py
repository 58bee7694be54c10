"""XCrySDen's XSF, and ænet's, which has the energy in a comment and its forces in eV/Å."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from potflow.io.formats.logs import BOM
from potflow.io.formats.stated import dialect_of
from potflow.io.limits import MAX_ATOMS
from potflow.io.member import Member
from potflow.io.raw import Dialect, Fault, FrameError, RawFrame, at
from potflow.io.values import Words, parse_elements

_AENET = Dialect("ænet XSF", usual={"energy": "eV"}, stated={"length": "Å"})
# The format asks for Hartree/Å, but many programs write eV/Å, or no forces at all but modes.
_XSF = Dialect("XSF", usual={"energy": "Hartree"}, stated={"length": "Å"}, unsure=True)
_PERIODIC = {b"MOLECULE": 0, b"POLYMER": 1, b"SLAB": 2, b"CRYSTAL": 3}
_START = re.compile(
    rb"(?:%s)?(?:\s*+#[^\n]*+)*+\s*+(?:ANIMSTEPS|ATOMS|CRYSTAL|SLAB|POLYMER|MOLECULE)[ \t\d\r]*\n"
    % BOM
)
_ENERGY = re.compile(rb"#\s*total energy\s*=\s*(\S+)[ \t]*(\S*)", re.IGNORECASE)
_KEYWORD = re.compile(rb"[A-Za-z][A-Za-z_]{3}")


@dataclass
class _Block:
    """A keyword, and the words of each line below it. An energy's comment is one too."""

    keyword: bytes
    words: list[bytes]
    line: int
    rows: list[list[bytes]] = field(default_factory=list)


def is_xsf(member: Member) -> bool:
    return bool(_START.match(member.head))


def recognises(member: Member) -> bool:
    return is_xsf(member) and bool(_ENERGY.search(member.head))


def read(member: Member) -> Iterator[RawFrame | Fault]:
    number, steps, periodic = 0, 1, 0
    cell: list[bytes] | None = None
    energy: list[bytes] = []
    for block in _blocks(member):
        if block.keyword == b"#":
            energy = block.words
        elif block.keyword == b"ANIMSTEPS" and b"".join(block.words)[:9].isdigit():
            steps = int(b"".join(block.words)[:9])
        elif block.keyword in _PERIODIC:
            periodic = _PERIODIC[block.keyword]
        elif block.keyword == b"PRIMVEC":
            cell = [word for row in block.rows for word in row]
        # Beside PRIMCOORD, ATOMS is a piece of the crystal to be drawn.
        elif block.keyword == b"PRIMCOORD" or (block.keyword == b"ATOMS" and not periodic):
            try:
                frame = _frame(block, member.name, number, energy)
                frame.cell = None if cell is None else Words(cell, 3)
                # A cell with no word on its periodicity is a crystal's.
                frame.pbc = [axis < periodic for axis in range(3)] if periodic else None
                yield frame
            except ValueError as error:
                where = at(member.name, number, block.line)
                yield Fault(member.name, number, f"{where}: {error}.")
            number, energy = number + 1, []
    if number < steps or energy:
        raise FrameError(f"{at(member.name, number)}: cut short before its atoms. Copy it again.")


def _blocks(member: Member) -> Iterator[_Block]:
    block = _Block(b"", [], 0)
    for number, line in enumerate(member.lines(), 1):
        line = line.removeprefix(BOM).strip()
        if energy := _ENERGY.match(line):
            yield block
            block = _Block(b"#", list(energy.groups()), number)
        elif _KEYWORD.match(line):
            yield block
            keyword, *words = line.upper().split()
            block = _Block(keyword, words, number)
        elif line and not line.startswith(b"#") and b"GRID" not in block.keyword:
            if len(block.rows) > MAX_ATOMS:
                raise FrameError(
                    f"{member.name}: has more than {MAX_ATOMS:,} atoms, which is past the limit. "
                    "Remove it."
                )
            block.rows.append(line.split())
    yield block


def _frame(block: _Block, file: str, number: int, energy: list[bytes]) -> RawFrame:
    rows = block.rows
    if block.keyword == b"PRIMCOORD":
        if not rows or rows[0][0] != b"%d" % (len(rows) - 1):
            raise ValueError("PRIMCOORD does not have as many atoms as it counts. Copy it again")
        rows = rows[1:]
    if set(map(len, rows)) not in ({4}, {7}):
        raise ValueError("each atom must have 4 columns, or each 7. Mend them, or copy it again")
    positions, forces = (Words([w for row in rows for w in row[n : n + 3]], 3) for n in (1, 4))
    info = {key: word for key, word in zip(("energy", "energy_unit"), energy, strict=False) if word}
    dialect = dialect_of(_AENET, info) if energy else _XSF
    numbers = parse_elements(row[0] for row in rows)
    arrays = {"forces": forces} if forces.words else {}
    return RawFrame(
        file, number, dialect, numbers, positions, None, None, info, arrays, line=block.line
    )
