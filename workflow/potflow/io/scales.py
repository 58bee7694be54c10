"""Settles the unit of each quantity: the file's word first, then the config's, then custom."""

import math
import re
from typing import NamedTuple

from potflow.io.labels import Labels
from potflow.io.lookalikes import without_free
from potflow.io.raw import Dialect
from potflow.units import in_full, is_unit, unit_size

_POWERS_OF_LENGTH = {"forces": 1, "stress": 3, "virial": 0}


class Scale(NamedTuple):
    """`size` takes a value to eV and Å.

    `overruled` is the config's unit if the file's is used, or the format's if the config's is.
    """

    quantity: str
    unit: str
    size: float
    by: str  # file, config, custom or guess
    overruled: str | None = None


def scale_of(
    quantity: str, key: str | None, energy_key: str | None, dialect: Dialect, labels: Labels
) -> Scale:
    """Of the value under `key`. Raises ValueError if nothing says, and nothing is customary."""
    kind = "energy" if quantity == "virial" else quantity
    given = labels.units.get(quantity)
    if stated := (key and _of_key(kind, key, dialect)) or dialect.stated.get(quantity):
        try:
            size = unit_size(kind, stated)
        except ValueError as error:
            if given is None:
                raise ValueError(
                    f"the file states a unit, but {error}. "
                    f"Say which with `units: {{{kind}: UNIT}}` under the dataset"
                ) from None
        else:
            agrees = given is None or math.isclose(unit_size(kind, given), size)
            return Scale(quantity, stated, size, "file", None if agrees else given)
    if given:
        size, usual = unit_size(kind, given), dialect.usual.get(quantity)
        differs = usual and not dialect.unsure and not math.isclose(unit_size(kind, usual), size)
        return Scale(quantity, given, size, "config", usual if differs else None)
    if quantity in _POWERS_OF_LENGTH:
        energy = scale_of("energy", energy_key, None, dialect, labels)
        length, power = scale_of("length", None, None, dialect, labels), _POWERS_OF_LENGTH[quantity]
        unit = energy.unit + {0: "", 1: f"/{length.unit}", 3: f"/{length.unit}^3"}[power]
        # Hartree goes with Bohr as often as with Å.
        no_length = length.by == "custom" and "length" not in dialect.usual
        unsaid = power and energy.by == "file" and energy.size != 1 and no_length
        return Scale(
            quantity, unit, energy.size / length.size**power, "guess" if unsaid else energy.by
        )
    if quantity in dialect.asks:
        example = ", ".join(f"{name}: {unit}" for name, unit in dialect.asks.items())
        raise ValueError(
            f"{dialect.name} does not state its unit of {quantity}. Give the units, as in "
            f"`units: {{{example}}}`, which is usual for it"
        )
    unit = dialect.usual.get(quantity, "eV" if quantity == "energy" else "Å")
    return Scale(quantity, unit, unit_size(kind, unit), "custom")


def _of_key(quantity: str, key: str, dialect: Dialect) -> str | None:
    """The unit that the file gives this key, or that ends its name, as in `stress_GPa`."""
    by_key = {name.lower(): unit for name, unit in dialect.stated_by_key.items()}
    if unit := by_key.get(key.lower()) or by_key.get(without_free(key) or ""):
        return unit
    for start in re.finditer(r"[_(\[ -]", key):
        ending = re.sub(r"_per_|_", "/", key[start.end() :].rstrip(")]"), flags=re.IGNORECASE)
        ending = in_full(ending)
        # Au is gold, `_atomic` may be a sum over free atoms, and `_pa` is also "per atom".
        if ending not in ("Au", "atomic", "pa") and is_unit(quantity, ending):
            return ending
    return None
