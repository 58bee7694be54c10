"""Extended XYZ: `key=value` pairs on the comment line, which also names the columns.

ASE's reader is not used: it cannot name the frame and line of a fault, it takes a misspelt
number for text, and it refuses a stress of six components.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from potflow.io.formats.columns import atom_words, to_floats, to_numbers
from potflow.io.frames import Frame
from potflow.io.labels import Labels
from potflow.io.lookalikes import looks_like
from potflow.structure import Floats, Structure

PAIR = re.compile(
    rb"""(?P<key>"[^"]*"|[^\s="]+)
    (?:\s*=\s*(?P<value>
        "(?:[^"\\]|\\.)*" | '[^']*' | \{[^}]*\} | \[(?:[^\[\]]|\[[^\]]*\])*\] | \S+
    ))?""",
    re.VERBOSE,
)
_SEPARATORS = re.compile(rb"[\s\[\]{},]+")
_PLAIN_COLUMNS = b"species:S:1:pos:R:3"
_USUAL_NAMES = {
    "energy": ("energy",),
    "forces": ("forces", "force"),
    "stress": ("stress",),
    "virial": ("virial",),
}
_FLAGS = {b"t": True, b"true": True, b"1": True, b"f": False, b"false": False, b"0": False}
_VOIGT_ROWS, _VOIGT_COLUMNS = [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]
_NUMBER = re.compile(rb"[-+]?\.?\d\S*|nan", re.IGNORECASE)
_ANY_STRESS = re.compile(rb"stress|virial", re.IGNORECASE)
_FLAT = 1e-9  # Å³: rounding leaves a flat cell a volume below this


def parse(frame: Frame, labels: Labels) -> Structure:
    info = comment_pairs(frame)
    columns = _columns(frame, info)
    species = find_key(frame, columns, "species", "Z")
    if species is None or find_key(frame, columns, "pos") is None:
        raise frame.refusal("`Properties` lacks `species` or `pos`. Declare both.")
    if len(columns[species]) != len(frame.atoms):
        raise frame.refusal(f"`{species}` must be one column. Mend `Properties`.")
    cell, pbc = _box(frame, info)
    cell *= labels.sizes["length"]
    positions = _vectors(frame, columns, find_key(frame, columns, "pos") or "pos")
    structure = Structure(
        id=frame.id,
        numbers=to_numbers(frame, columns[species]),
        positions=positions * labels.sizes["length"],
        cell=cell,
        pbc=pbc,
        stress=_stress(frame, info, labels, volume=abs(float(np.linalg.det(cell)))),
    )
    if energy := label_key(frame, info, labels, "energy"):
        structure.energy = float(_values(frame, info, energy, (1,))[0]) * labels.sizes["energy"]
    if forces := label_key(frame, columns, labels, "forces"):
        structure.forces = _vectors(frame, columns, forces) * labels.sizes["forces"]
    if config_type := find_key(frame, info, "config_type"):
        structure.config_type = info[config_type].decode(errors="replace")
    unlabelled = structure.energy is None and structure.forces is None and structure.stress is None
    if unlabelled and labels.required:
        raise _no_energy(frame, info, labels)
    return structure


def overlooked_energy(frame: Frame, labels: Labels) -> str | None:
    """For a frame that gave no energy: a refusal, if it seems to have one under another name."""
    info = comment_pairs(frame)
    return str(_no_energy(frame, info, labels)) if _holding(info, "energy", (1,)) else None


def lookalikes(frame: Frame, label: str) -> list[str]:
    """The frame's columns that look like forces, or its keys that look like stress."""
    if label == "stress" and not _ANY_STRESS.search(frame.comment):
        return []  # most molecules, which are spared a second parsing
    info = comment_pairs(frame)
    if label == "forces":
        widths = _widths(frame, info)
        return [name for name in widths if widths[name] == 3 and looks_like(label, name)]
    has_volume = abs(np.linalg.det(_box(frame, info)[0])) > _FLAT
    return _holding(info, label, (6, 9)) if has_volume else []


def _holding(info: Mapping[str, bytes], label: str, sizes: tuple[int, ...]) -> list[str]:
    """The keys that look like `label`, and hold as many numbers as it has."""
    named = {key: _words(value) for key, value in info.items() if looks_like(label, key)}
    return [key for key, w in named.items() if len(w) in sizes and all(map(_NUMBER.fullmatch, w))]


def comment_pairs(frame: Frame) -> dict[str, bytes]:
    info: dict[str, bytes] = {}
    for match in PAIR.finditer(frame.comment):
        key = match["key"].strip(b'"').decode(errors="replace")
        if match["value"] is not None:
            value = match["value"].strip(b"\"'")
            if info.setdefault(key, value) != value:
                raise frame.refusal(f"`{key}` is given twice, with different values. Keep one.")
    return info


def _widths(frame: Frame, info: Mapping[str, bytes]) -> dict[str, int]:
    key = find_key(frame, info, "Properties")
    fields = (info[key] if key else _PLAIN_COLUMNS).decode(errors="replace").split(":")
    names, widths = fields[0::3], fields[2::3]
    if len(fields) % 3 or len(set(names)) < len(names) or not all(map(str.isdecimal, widths)):
        raise frame.refusal(
            "`Properties` must be distinct name:type:count triples, "
            f"as in {_PLAIN_COLUMNS.decode()}."
        )
    return dict(zip(names, map(int, widths), strict=True))


def _columns(frame: Frame, info: Mapping[str, bytes]) -> dict[str, list[bytes]]:
    """The words of each per-atom property, atom by atom."""
    widths = _widths(frame, info)
    rows = atom_words(frame, sum(widths.values()))
    columns, start = {}, 0
    for name, width in widths.items():
        columns[name] = [word for row in rows for word in row[start : start + width]]
        start += width
    return columns


def find_key(frame: Frame, found: Mapping[str, Any], *names: str) -> str | None:
    """The first of `names` that the frame has, in that spelling or else in any letter case."""
    for name in names:
        if name in found:
            return name
        matches = [key for key in found if key.lower() == name.lower()]
        if len(matches) > 1:
            raise frame.refusal(f"{' and '.join(matches)} differ only in case. Rename one.")
        if matches:
            return matches[0]
    return None


def label_key(frame: Frame, found: Mapping[str, Any], labels: Labels, label: str) -> str | None:
    if label not in labels.keys:
        return find_key(frame, found, *_USUAL_NAMES[label])
    # A label may be missing from some frames; decoding checks that one has it.
    return find_key(frame, found, labels.keys[label])


def _no_energy(frame: Frame, found: Mapping[str, Any], labels: Labels) -> Exception:
    cause = f"no key `{labels.keys['energy']}`" if "energy" in labels.keys else "no energy"
    keys = [key for key in found if key.lower() not in ("properties", "lattice", "pbc")]
    if not keys:
        return frame.refusal(f"{cause}. Add `energy=VALUE` to the frame's second line.")
    example = [*_holding(found, "energy", (1,)), "NAME"][0]
    return frame.mismatch(
        f"{cause}. Keys found: {', '.join(keys)}. "
        f"Choose one with `keys: {{energy: {example}}}` under the dataset."
    )


def _words(value: bytes) -> list[bytes]:
    return [word for word in _SEPARATORS.split(value) if word]


def _values(frame: Frame, info: Mapping[str, bytes], key: str, sizes: tuple[int, ...]) -> Floats:
    words = _words(info[key])
    if len(words) not in sizes:
        expected = " or ".join(map(str, sizes))
        raise frame.refusal(
            f"`{key}` has {len(words)} values, not {expected}. "
            "Write decimals with a point, and put quotes around a list."
        )
    return to_floats(frame, words, f"`{key}`")


def _vectors(frame: Frame, columns: Mapping[str, list[bytes]], key: str) -> Floats:
    if len(columns[key]) != 3 * len(frame.atoms):
        raise frame.refusal(f"`{key}` must be three columns. Mend `Properties` or `keys`.")
    return to_floats(frame, columns[key], f"`{key}`").reshape(-1, 3)


def _box(frame: Frame, info: Mapping[str, bytes]) -> tuple[Floats, NDArray[np.bool_]]:
    lattice = find_key(frame, info, "Lattice")
    cell = _values(frame, info, lattice, (9,)).reshape(3, 3) if lattice else np.zeros((3, 3))
    pbc = np.full(3, cell.any())
    if key := find_key(frame, info, "pbc"):
        flags = [_FLAGS.get(word.lower()) for word in _words(info[key])]
        if len(flags) not in (1, 3) or None in flags:
            raise frame.refusal('`pbc` must be three flags, as in pbc="T T F".')
        pbc[:] = flags
    if pbc.any() and np.linalg.matrix_rank(cell[pbc], tol=1e-6) < pbc.sum():
        raise frame.refusal(
            "it is periodic, but `Lattice` lacks an independent vector for each periodic "
            "direction. Give the cell, or mend `pbc`."
        )
    return cell, pbc


def _stress(
    frame: Frame, info: Mapping[str, bytes], labels: Labels, volume: float
) -> Floats | None:
    named = [label for label in ("stress", "virial") if label in labels.keys]
    for label in named or ["stress", "virial"]:
        # Without a volume there is no stress, whatever the code printed.
        if volume > _FLAT and (key := label_key(frame, info, labels, label)):
            values = _values(frame, info, key, (6, 9)) * labels.sizes[label]
            if len(values) == 9:
                matrix = values.reshape(3, 3)
                values = ((matrix + matrix.T) / 2)[_VOIGT_ROWS, _VOIGT_COLUMNS]
            return values if label == "stress" else -values / volume
    return None
