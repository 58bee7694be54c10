"""Units that a frame states among its own keys, as in `energy_unit=Hartree`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from potflow.io.raw import Dialect
from potflow.io.values import as_text

_UNIT_KEY = re.compile(r"(.+)[_-]units?|units?[_-](.+)", re.IGNORECASE)
_QUANTITIES = {
    "energy": "energy",
    "e": "energy",
    "forces": "forces",
    "force": "forces",
    "stress": "stress",
    "virial": "virial",
    **dict.fromkeys(("length", "distance", "pos", "position", "positions", "r"), "length"),
}


def dialect_of(usual: Dialect, info: Mapping[str, Any]) -> Dialect:
    keys = _unit_keys(tuple(info))
    if not keys:
        return usual
    return _stating(usual, tuple((of, as_text(info[key]).strip()) for key, of in keys))


def states_a_unit(key: str) -> bool:
    """That of a whole quantity, and not of one key."""
    return any(of.lower() in _QUANTITIES for _, of in _unit_keys((key,)))


@lru_cache(maxsize=256)
def _unit_keys(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each with what it is the unit of."""
    matches = filter(None, map(_UNIT_KEY.fullmatch, keys))
    return [(match[0], match[1] or match[2]) for match in matches]


@lru_cache(maxsize=256)
def _stating(usual: Dialect, units: tuple[tuple[str, str], ...]) -> Dialect:
    stated = {_QUANTITIES[of.lower()]: unit for of, unit in units if of.lower() in _QUANTITIES}
    by_key = {**usual.stated_by_key, **dict(units)}
    return replace(usual, stated={**usual.stated, **stated}, stated_by_key=by_key)
