"""QM9's XYZ dialect: 15 properties on the comment line, in Hartree and Å."""

from ase.units import Hartree

from potflow.io.formats.columns import atom_words, to_floats, to_numbers
from potflow.io.frames import Frame
from potflow.io.labels import Labels
from potflow.structure import Structure

_COLUMNS = 17
_ENERGY_COLUMNS = {"zpve": 11, "u0": 12, "u": 13, "h": 14, "g": 15}
_CHOOSE = "Choose U0, U, H, G or ZPVE, as in `keys: {energy: U0}`."
_NOT_A_SUM = {
    "a": "a rotational constant",
    "b": "a rotational constant",
    "c": "a rotational constant",
    "mu": "the length of the dipole vector",
    "alpha": "a polarizability of the whole molecule",
    "homo": "the energy of one orbital",
    "lumo": "the energy of one orbital",
    "gap": "the difference between two orbitals' energies",
    "r2": "the spatial extent of the whole molecule",
}
_UNITS = {"energy": ("Hartree", Hartree), "length": ("angstrom", 1.0)}


def parse(frame: Frame, labels: Labels) -> Structure:
    column = _energy_column(frame, labels)
    properties = frame.comment.split()
    if len(properties) != _COLUMNS:
        raise frame.refusal(
            f"QM9's property line has {_COLUMNS} fields, but this has {len(properties)}. "
            "Copy the file again."
        )
    rows = atom_words(frame, columns=5)
    positions = to_floats(frame, [word for row in rows for word in row[1:4]], "the positions")
    return Structure(
        id=frame.id,
        numbers=to_numbers(frame, [row[0] for row in rows]),
        positions=positions.reshape(-1, 3),
        energy=float(to_floats(frame, [properties[column]], "the energy")[0]) * Hartree,
    )


def _energy_column(frame: Frame, labels: Labels) -> int:
    for quantity in labels.stated_units & _UNITS.keys():
        unit, size = _UNITS[quantity]
        if labels.sizes[quantity] != size:
            raise frame.mismatch(
                f"QM9 states its {quantity} in {unit}, but `units` says otherwise. Remove `units`."
            )
    for label in labels.keys.keys() - {"energy"}:
        raise frame.mismatch(f"QM9 has no {label}. Remove `{label}` from `keys`.")
    key = labels.keys.get("energy", "U0")
    name = key.lower()
    if name in _ENERGY_COLUMNS:
        return _ENERGY_COLUMNS[name]
    if name in _NOT_A_SUM:
        cause = f"is {_NOT_A_SUM[name]}, not a sum over atoms, so a potential cannot represent it"
    elif name == "cv":
        cause = "is a heat capacity, and a potential is an energy that is a sum over atoms"
    else:
        cause = "is not a property of QM9"
    raise frame.mismatch(f"`{key}` {cause}. {_CHOOSE}")
