"""Extended XYZ: `key=value` pairs on the comment line, which also names the columns.

ASE's reader is not used: it cannot name the frame and line of a fault, it takes a misspelt
number for text, and it refuses a stress of six components.
"""

import re
from collections.abc import Mapping

from potflow.io.choosing import find_key
from potflow.io.formats.stated import dialect_of
from potflow.io.frames import Frame
from potflow.io.raw import Dialect, RawFrame
from potflow.io.values import FLAGS, Words, as_text, parse_elements, words_of

PAIR = re.compile(
    rb"""(?P<key>"[^"]*"|[^\s="]+)
    (?:\s*+=\s*+(?P<value>
        "(?:[^"\\]++|\\.)*+" | '[^']*' | \{[^{}]*\} | \[(?:[^\[\]]++|\[[^\[\]]*\])*+\] | \S+
    ))?""",
    re.VERBOSE,
)
_EXTXYZ = Dialect("extxyz")
_PLAIN_COLUMNS = b"species:S:1:pos:R:3"
_SPECIES = ("species", "Z", "symbols", "element", "numbers")
_POSITIONS = ("pos", "positions")
_QUOTED_WORD = re.compile(rb'"[^"]*"|\S+')


def parse(frame: Frame) -> RawFrame:
    """Raises ValueError with the cause of a fault."""
    info = comment_pairs(frame)
    columns = columns_of(frame, info)
    species, positions = geometry_columns(columns)
    if columns[species].width != 1 or columns[positions].width != 3:
        raise ValueError(f"`{species}` must be one column and `{positions}` three. Mend them")
    lattice = find_key(info, "Lattice", "cell")
    return RawFrame(
        frame.file,
        frame.number,
        dialect_of(_EXTXYZ, info),
        numbers=parse_elements(columns[species].words),
        positions=columns[positions],
        cell=info[lattice] if lattice and _is_cell(lattice, info[lattice]) else None,
        pbc=_pbc(info),
        info=info,
        arrays=columns,
        line=frame.line,
    )


def comment_pairs(frame: Frame) -> dict[str, bytes]:
    info: dict[str, bytes] = {}
    for match in PAIR.finditer(frame.comment):
        if (value := match["value"]) is not None:
            key = as_text(match["key"].strip(b'"'))
            if value.startswith(b'"') and not value.endswith(b'"'):
                raise ValueError(f"the quotes after `{key}` are not closed. Close them")
            value = value.strip(b"\"'")
            if info.setdefault(key, value) != value:
                raise ValueError(f"`{key}` is given twice, with different values. Keep one")
    return info


def declared_columns(info: Mapping[str, bytes]) -> dict[str, tuple[str, int]]:
    """The kind and width of each, in their order."""
    key = find_key(info, "Properties")
    fields = as_text(info[key] if key else _PLAIN_COLUMNS).replace(" ", "").split(":")
    names, kinds, widths = fields[0::3], fields[1::3], fields[2::3]
    counted = all(width.isascii() and width.isdecimal() and len(width) < 9 for width in widths)
    if len(fields) % 3 or len(set(names)) < len(names) or not counted:
        raise ValueError(
            "`Properties` must be distinct name:type:count triples, "
            f"as in {as_text(_PLAIN_COLUMNS)}"
        )
    return dict(zip(names, zip(kinds, map(int, widths), strict=True), strict=True))


def columns_of(frame: Frame, info: Mapping[str, bytes]) -> dict[str, Words]:
    widths = {name: width for name, (_, width) in declared_columns(info).items()}
    if b'"' in b"".join(frame.atoms):
        # QUIP puts quotes around text that has spaces.
        lines = (_QUOTED_WORD.findall(line) for line in frame.atoms)
        joined = [b" ".join(word.replace(b" ", b"_") for word in line) for line in lines]
        frame = frame._replace(atoms=joined)
    rows = frame.rows(sum(widths.values()))
    columns, start = {}, 0
    for name, width in widths.items():
        columns[name] = Words([word for row in rows for word in row[start : start + width]], width)
        start += width
    return columns


def geometry_columns(columns: Mapping[str, object]) -> tuple[str, str]:
    species, positions = find_key(columns, *_SPECIES), find_key(columns, *_POSITIONS)
    if species is None or positions is None:
        raise ValueError("`Properties` lacks `species` or `pos`. Declare both")
    return species, positions


def _is_cell(key: str, value: bytes) -> bool:
    """Under the name `cell`, a file may hold anything."""
    return key.lower() == "lattice" or len(words_of(value)) == 9


def _pbc(info: Mapping[str, bytes]) -> list[bool | None] | None:
    if not (key := find_key(info, "pbc")):
        return None
    flags = [FLAGS.get(word.lower()) for word in words_of(info[key])]
    if len(flags) not in (1, 3) or None in flags:
        raise ValueError('`pbc` must be three flags, as in pbc="T T F"')
    return flags
