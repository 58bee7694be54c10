"""LAMMPS's text dumps, with a column `element`. They hold forces, but no total energy."""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from potflow.io.formats.fixed import has_fixed_components
from potflow.io.formats.logs import BOM, Log, cut_short
from potflow.io.formats.printed import rows_in
from potflow.io.member import Member
from potflow.io.raw import Dialect, Fault, FrameError, RawFrame, at
from potflow.io.values import as_text, parse_elements, parse_floats
from potflow.structure import Floats

_START = re.compile(rb"(?:%s)?ITEM: (?:TIMESTEP|TIME|UNITS)\s" % BOM)
_WITH_LABELS = re.compile(rb"^ITEM: ATOMS(?=.* element\s)(?=.* fx\s)", re.MULTILINE)
_ITEM = re.compile(rb"(?:%s)?(?P<item>ITEM: )|(?P<other>\s*\S)" % BOM)
_STYLES = {"metal": ("eV", "Å"), "real": ("kcal/mol", "Å"), "electron": ("Hartree", "Bohr")}
_POSITIONS = ("x y z", "xu yu zu", "xs ys zs", "xsu ysu zsu")
_FIXED_ATOMS = (
    "a dump has none, and a fix has zeroed some of its forces. Dump them without `fix setforce`"
)


def is_dump(member: Member) -> bool:
    return bool(_START.match(member.head))


def recognises(member: Member) -> bool:
    return is_dump(member) and bool(_WITH_LABELS.search(member.head))


@lru_cache(maxsize=16)
def _dialect(style: str | None) -> Dialect:
    if style is None:
        return Dialect("LAMMPS dump", asks={"energy": "eV"})
    # Any other style is no unit that is known, and so the config is asked.
    energy, length = _STYLES.get(style, (style, style))
    return Dialect("LAMMPS dump", stated={"energy": energy, "length": length})


def read(member: Member) -> Iterator[RawFrame | Fault]:
    log = Log(member, _dialect(None))
    size, box, within = 0, None, False
    try:
        for kind, line in log.marked(_ITEM):
            if kind != "item":
                raise ValueError("a line lies outside any ITEM, so a count of atoms may be wrong")
            words, within = as_text(line).split()[1:], True
            if words[:1] == ["UNITS"]:
                log.dialect = _dialect(as_text(log.line().strip()[:40]))
            elif words[:1] == ["NUMBER"]:
                size = int(log.line())
            elif words[:1] == ["BOX"]:
                box = _box(words, log.lines(3))
            elif words[:1] != ["ATOMS"]:
                log.line()
            elif box is None:
                raise ValueError("the box is missing")
            else:
                yield _frame(log, words[1:], log.lines(size), *box)
                log.number, box, within = log.number + 1, None, False
    except EOFError:
        within = True
    except ValueError as error:
        raise FrameError(f"{at(log.name, log.number, log.line_number)}: {error}.") from None
    if within:
        raise cut_short(log.name, log.number, "it ends within a frame", log.line_number)


def _box(words: list[str], lines: list[bytes]) -> tuple[Floats, Floats, list[bool]]:
    """The cell, its origin, and its periodicity."""
    if not all(re.fullmatch("pp|[fsm]{2}", word) for word in words[-3:]):
        raise ValueError("BOX BOUNDS does not say which directions are periodic. Add `pp pp pp`")
    pbc = [word == "pp" for word in words[-3:]]
    if "abc" in words:
        rows = rows_in(lines, 4, "the box")
        return rows[:, :3], rows[:, 3], pbc
    rows = rows_in(lines, 3 if "xy" in words else 2, "the box")
    xy, xz, yz = rows[:, 2] if "xy" in words else np.zeros(3)
    # The bounds are those of an upright box around the tilted one.
    low = rows[:, 0] - [min(0, xy, xz, xy + xz), min(0, yz), 0]
    x, y, z = rows[:, 1] - [max(0, xy, xz, xy + xz), max(0, yz), 0] - low
    return np.array([[x, 0, 0], [xy, y, 0], [xz, yz, z]]), low, pbc


def _frame(
    log: Log, names: list[str], lines: list[bytes], cell: Floats, origin: Floats, pbc: list[bool]
) -> RawFrame:
    rows = [line.split() for line in lines]
    if any(len(row) != len(names) for row in rows):
        raise ValueError(f"an atom's line does not have {len(names)} columns. Mend it")

    def columns(wanted: str) -> Floats | None:
        if not set(wanted.split()) <= set(names):
            return None
        places = [names.index(name) for name in wanted.split()]
        words = [row[place] for row in rows for place in places]
        return parse_floats(words, f"`{wanted}`").reshape(len(rows), -1)

    if (ids := columns("id")) is not None:  # each frame has the order of its processors
        rows = [rows[place] for place in np.argsort(ids[:, 0])]
    kind = next((own for own in _POSITIONS if set(own.split()) <= set(names)), "x y z")
    if "element" not in names or (positions := columns(kind)) is None:
        raise ValueError(
            "the dump lacks elements or positions. Write it with `element x y z fx fy fz`, and "
            "name the types with `dump_modify ... element`"
        )
    if "s" in kind:
        positions = origin + positions @ cell
    elements = [row[names.index("element")] for row in rows]
    # Without `dump_modify element`, LAMMPS calls every type C.
    types = columns("type")
    if set(elements) == {b"C"} and types is not None and len(np.unique(types)) > 1:
        raise ValueError(
            "all its types are C, as when they were not named. Name them with "
            "`dump_modify ... element`, or leave out `type` if all are carbon"
        )
    numbers = parse_elements(elements)
    frame = RawFrame(log.name, log.number, log.dialect, numbers, positions, cell, pbc)
    if (forces := columns("fx fy fz")) is not None:
        if has_fixed_components(forces, positions):
            frame.why_unlabelled = _FIXED_ATOMS
        else:
            frame.arrays = {"forces": forces}
    return frame
