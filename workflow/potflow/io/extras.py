"""What a frame holds besides its geometry, as text that ASE reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from potflow.io.formats import extxyz
from potflow.io.frames import Frame
from potflow.io.labels import Labels
from potflow.io.reading import AnyFrame

_GEOMETRY_KEYS = ("properties", "lattice", "pbc")
_QM9_KEYS = "qm9_index A B C mu alpha homo lumo gap r2 zpve U0 U H G Cv"
_FLAGS = {"t": "T", "true": "T", "1": "T", "f": "F", "false": "F", "0": "F"}
_DELIMITED = re.compile(r""" "(?:[^"\\]|\\.)*" | '[^'\\]*' | \{[^}\\]*\} | \[[^\]\\]*\] """, re.X)
_PLAIN = re.compile(r"""[^\s"'{}\[\]\\=]+""")


class Column(NamedTuple):
    """`kind` is extxyz's R, I, S or L. `rows` has the words of each atom, joined."""

    kind: str
    width: int
    rows: list[str]


@dataclass
class Extras:
    """The values in `keys` are quoted as they will be written.

    `origins` names the key or column that each of energy, forces and stress is read from.
    """

    keys: dict[str, str] = field(default_factory=dict)
    columns: dict[str, Column] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)


def extras_of(frame: AnyFrame, labels: Labels) -> Extras:
    """Of a frame that has been parsed without a fault."""
    if not isinstance(frame, Frame):
        return Extras()
    rows = [[_text(word) for word in line.split()] for line in frame.atoms]
    if frame.qm9_index is not None:
        values = [quoted(_usual(word)) for word in _text(frame.comment).split()[1:]]
        charges = _column("R", [row[4:] for row in rows])
        return Extras(dict(zip(_QM9_KEYS.split(), values, strict=True)), {"mulliken": charges})
    pairs = extxyz.comment_pairs(frame)
    extras = Extras(_keys(frame.comment) if pairs else _remark(frame.comment))
    if declared := extxyz.find_key(frame, pairs, "Properties"):
        fields, start = _text(pairs[declared]).split(":"), 0
        every = {}
        for name, kind, width in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            every[name] = kind, slice(start, start := start + int(width))
        geometry = [extxyz.find_key(frame, every, name) for name in ("species", "pos")]
        for name, (kind, own) in every.items():
            if name not in geometry and own.stop > own.start:
                extras.columns[name] = _column(kind.upper(), [row[own] for row in rows])
    for label in ("energy", "forces", "stress"):
        found = extras.columns if label == "forces" else pairs
        if origin := extxyz.label_key(frame, found, labels, label):
            extras.origins[label] = origin
    if "virial" in labels.keys:
        extras.origins.pop("stress", None)
    return extras


def quoted(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _keys(comment: bytes) -> dict[str, str]:
    keys: dict[str, str] = {}
    for match in extxyz.PAIR.finditer(comment):
        key = _text(match["key"].strip(b'"'))
        if key and key.lower() not in _GEOMETRY_KEYS:
            if match["value"] is None:
                keys.setdefault(key, "T")
            else:
                keys[key] = _value(_text(match["value"]))
    return keys


def _value(text: str) -> str:
    if not _DELIMITED.fullmatch(text):
        return quoted(text)
    # After an empty value, ASE takes the next key for the value.
    return text if len(text) > 2 else '" "'


def _remark(comment: bytes) -> dict[str, str]:
    """The second line of a plain XYZ file is free text."""
    text = " ".join(_text(comment).split())
    return {"comment": quoted(text)} if text else {}


def _column(kind: str, rows: Sequence[Sequence[str]]) -> Column:
    """Of the declared kind if its words allow that. ASE reads no file where they do not."""
    if kind == "L" and all(word.lower() in _FLAGS for row in rows for word in row):
        rows = [[_FLAGS[word.lower()] for word in row] for row in rows]
    elif kind != "I" or not all(_is_int32(word) for row in rows for word in row):
        numbers = [[_usual(word) for word in row] for row in rows]
        real = kind in ("R", "I") and all(_is_float(word) for row in numbers for word in row)
        kind, rows = ("R", numbers) if real else ("S", rows)
    return Column(kind, len(rows[0]), [" ".join(row) for row in rows])


def _usual(number: str) -> str:
    """Without the exponents of Mathematica and Fortran."""
    return number.replace("*^", "e").replace("D", "e").replace("d", "e")


def _is_int32(word: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9]{1,10}", word)) and abs(int(word)) < 2**31


def _is_float(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")
