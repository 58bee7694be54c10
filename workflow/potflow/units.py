"""Unit names, and their sizes in eV and Å."""

import re

from ase import units

KCAL_PER_MOL: float = units.kcal / units.mol

_ENERGY = {
    "eV": 1.0,
    "meV": 1e-3,
    "Hartree": units.Hartree,
    "Ha": units.Hartree,
    "Eh": units.Hartree,
    "Rydberg": units.Rydberg,
    "Ry": units.Rydberg,
    "kcal/mol": KCAL_PER_MOL,
    "kJ/mol": units.kJ / units.mol,
}
_LENGTH = {"angstrom": 1.0, "Å": 1.0, "Ang": 1.0, "A": 1.0, "Bohr": units.Bohr, "nm": units.nm}
_PRESSURE = {
    "GPa": units.GPa,
    "MPa": 1e6 * units.Pascal,
    "Pa": units.Pascal,
    "bar": units.bar,
    "kbar": 1e3 * units.bar,
    "atm": 101325 * units.Pascal,
}


def _ratios(power: int, suffix: str) -> dict[str, float]:
    return {
        f"{energy}/{length}{suffix}": energy_size / length_size**power
        for energy, energy_size in _ENERGY.items()
        for length, length_size in _LENGTH.items()
    }


def _plain(name: str) -> str:
    return re.sub(r"\s|\^|\*\*", "", name).replace("³", "3").casefold()


_SIZES = {
    quantity: {_plain(name): size for name, size in table.items()}
    for quantity, table in {
        "energy": _ENERGY,
        "length": _LENGTH,
        "forces": _ratios(1, ""),
        "stress": _ratios(3, "3") | _PRESSURE,
    }.items()
}
_CHOICES = {
    "energy": ", ".join(_ENERGY),
    "length": ", ".join(_LENGTH),
    "forces": "an energy over a length, such as Hartree/Bohr",
    "stress": f"{', '.join(_PRESSURE)}, or an energy over a volume, such as eV/angstrom^3",
}


def unit_size(quantity: str, name: str) -> float:
    """What a value in unit `name` is multiplied by to give eV and Å. Case is ignored."""
    try:
        return _SIZES[quantity][_plain(name)]
    except KeyError:
        raise ValueError(f"{name!r} is no unit of {quantity}. Use {_CHOICES[quantity]}") from None
