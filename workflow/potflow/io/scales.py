"""Settles the unit of each quantity: the file's word first, then the config's, then custom."""

import math
from typing import NamedTuple

from potflow.io.labels import Labels
from potflow.io.raw import Dialect
from potflow.units import unit_size

_POWERS_OF_LENGTH = {"forces": 1, "stress": 3, "virial": 0}


class Scale(NamedTuple):
    """`size` takes a value to eV and Å. `overruled` is the config's unit, if it was not used."""

    quantity: str
    unit: str
    size: float
    by: str  # file, config or custom
    overruled: str | None = None


def scale_of(
    quantity: str, key: str | None, energy_key: str | None, dialect: Dialect, labels: Labels
) -> Scale:
    """Of the value under `key`. Raises ValueError if nothing says, and nothing is customary."""
    kind = "energy" if quantity == "virial" else quantity
    given = labels.units.get(quantity)
    if stated := dialect.stated_by_key.get(key or "") or dialect.stated.get(quantity):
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
        return Scale(quantity, given, unit_size(kind, given), "config")
    if quantity in _POWERS_OF_LENGTH:
        energy = scale_of("energy", energy_key, None, dialect, labels)
        length, power = scale_of("length", None, None, dialect, labels), _POWERS_OF_LENGTH[quantity]
        unit = energy.unit + {0: "", 1: f"/{length.unit}", 3: f"/{length.unit}^3"}[power]
        return Scale(quantity, unit, energy.size / length.size**power, energy.by)
    if quantity in dialect.asks:
        example = ", ".join(f"{name}: {unit}" for name, unit in dialect.asks.items())
        raise ValueError(
            f"{dialect.name} does not state its unit of {quantity}. Give the units, as in "
            f"`units: {{{example}}}`, which is usual for it"
        )
    unit = dialect.usual.get(quantity, "eV" if quantity == "energy" else "Å")
    return Scale(quantity, unit, unit_size(kind, unit), "custom")
