"""Units that a frame states among its own keys, as in `energy_unit=Hartree` or `units=a.u.`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from potflow.io.raw import Dialect
from potflow.io.values import as_text
from potflow.units import in_full, is_unit

# As in energy_unit, EnergyUnit, "energy unit", energy(unit) and unit_of_energy.
_UNIT_KEY = re.compile(r"(.+?)[_\W]?units?\W?|units?(?:\W|[_\W]?(?:of[_\W]?)?(.+))?", re.IGNORECASE)
_QUANTITIES = {
    **dict.fromkeys(("energy", "energies", "e"), "energy"),
    **dict.fromkeys(("forces", "force", "f"), "forces"),
    "stress": "stress",
    "virial": "virial",
    **dict.fromkeys(("length", "distance", "pos", "position", "positions", "r"), "length"),
    **dict.fromkeys(("coord", "coords", "coordinate", "coordinates"), "length"),
}
# Atomic units may or may not cover the positions, whose distances are checked in any case.
_ATOMIC = {"energy": "Hartree", "forces": "Hartree/Bohr", "stress": "Hartree/Bohr^3"}
_SYSTEMS = {
    **dict.fromkeys(("a.u.", "a.u", "au", "atomic"), _ATOMIC),
    "metal": {"energy": "eV", "length": "Å"},  # these two as in LAMMPS
    "real": {"energy": "kcal/mol", "length": "Å"},
}


def dialect_of(usual: Dialect, info: Mapping[str, Any]) -> Dialect:
    keys = _unit_keys(tuple(info))
    if not keys:
        return usual
    return _stating(usual, tuple((of, as_text(info[key]).strip()) for key, of in keys))


def states_a_unit(key: str) -> bool:
    """That of a whole quantity, and not of one key."""
    return any(not of or of in _QUANTITIES for _, of in _unit_keys((key,)))


@lru_cache(maxsize=256)
def _unit_keys(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each with what it is the unit of, in lower case, if it says."""
    matches = filter(None, map(_UNIT_KEY.fullmatch, keys))
    return [(match[0], (match[1] or match[2] or "").lower()) for match in matches]


@lru_cache(maxsize=256)
def _stating(usual: Dialect, units: tuple[tuple[str, str], ...]) -> Dialect:
    stated: dict[str, str] = {}
    for text in (text for of, text in units if not of):
        stated |= _of_all(text)
        if not stated:
            usual = replace(usual, unsure=True)
    stated |= {_QUANTITIES[of]: unit for of, unit in units if of in _QUANTITIES}
    by_key = {**usual.stated_by_key, **{of: unit for of, unit in units if of}}
    return replace(usual, stated={**usual.stated, **stated}, stated_by_key=by_key)


def _of_all(text: str) -> dict[str, str]:
    """From a bare `units`: a system's name, some units, or a dict as ASE writes one."""
    if system := _SYSTEMS.get(text.lower()):
        return system
    stated, named = {}, None
    for word in re.findall(r"""[^\s,;:={}\[\]()"']+""", text):
        if word.lower() in _QUANTITIES:
            named = _QUANTITIES[word.lower()]
            continue
        fitting = (q for q in ("energy", "length", "forces", "stress") if is_unit(q, in_full(word)))
        if quantity := named or next(fitting, None):
            stated[quantity], named = in_full(word), None
    return stated
