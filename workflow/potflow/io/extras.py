"""What a frame holds besides its geometry, as text that ASE reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from potflow.io.formats import extxyz
from potflow.io.formats.registry import AnyFrame
from potflow.io.frames import Frame
from potflow.io.lookalikes import likeness
from potflow.io.raw import RawFrame
from potflow.io.values import as_text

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
    """The values in `keys` are quoted as they will be written."""

    keys: dict[str, str] = field(default_factory=dict)
    columns: dict[str, Column] = field(default_factory=dict)


def extras_of(frame: AnyFrame, raw: RawFrame) -> Extras:
    """Of a frame that has been parsed to `raw` without a fault."""
    if not isinstance(frame, Frame):
        return _scalars(raw)
    if frame.qm9_index is not None:
        values = [quoted(_usual(word)) for word in as_text(frame.comment).split()[1:]]
        charges = _column("R", [as_text(line).split()[4:] for line in frame.atoms])
        return Extras(dict(zip(_QM9_KEYS.split(), values, strict=True)), {"mulliken": charges})
    extras = Extras(_keys(frame.comment) if raw.info else _remark(frame.comment))
    geometry = [name for name in extxyz.geometry_columns(raw.arrays) if name.lower() != "z"]
    for name, (kind, width) in extxyz.declared_columns(raw.info).items():
        if name not in geometry and width:
            words = list(map(as_text, raw.arrays[name].words))
            rows = [words[start : start + width] for start in range(0, len(words), width)]
            extras.columns[name] = _column(kind.upper(), rows)
    return extras


def _scalars(raw: RawFrame) -> Extras:
    """Of a format that is not text: its words and single numbers, but no unconverted energy."""
    plain = {k: v for k, v in raw.info.items() if isinstance(v, str | int | float | np.number)}
    texts = {k: " ".join(str(v).split()) for k, v in plain.items() if not likeness("energy", k)}
    return Extras(
        {key: quoted(text) for key, text in texts.items() if text and _PLAIN.fullmatch(key)}
    )


def quoted(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _keys(comment: bytes) -> dict[str, str]:
    keys: dict[str, str] = {}
    for match in extxyz.PAIR.finditer(comment):
        key = as_text(match["key"].strip(b'"'))
        if key and key.lower() not in _GEOMETRY_KEYS:
            if match["value"] is None:
                keys.setdefault(key, "T")
            else:
                keys[key] = _value(as_text(match["value"]))
    return keys


def _value(text: str) -> str:
    if not _DELIMITED.fullmatch(text):
        return quoted(text)
    # After an empty value, ASE takes the next key for the value.
    return text if len(text) > 2 else '" "'


def _remark(comment: bytes) -> dict[str, str]:
    """The second line of a plain XYZ file is free text."""
    text = " ".join(as_text(comment).split())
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
