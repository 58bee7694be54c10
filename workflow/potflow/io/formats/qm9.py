"""QM9's XYZ dialect: 15 properties on the comment line, in Hartree and Å."""

from potflow.errors import PotflowError
from potflow.io.frames import Frame
from potflow.io.raw import Dialect, RawFrame
from potflow.io.values import Words, parse_elements

_QM9 = Dialect("QM9", {"energy": "Hartree", "length": "Å"}, own_keys={"energy": "U0"})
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


def parse(frame: Frame, key: str | None) -> RawFrame:
    """With the property `key` alone, or U0. Raises ValueError with the cause of a fault."""
    key = key or "U0"
    column = _energy_column(frame, key)
    properties = frame.comment.split()
    if len(properties) != _COLUMNS:
        raise ValueError(
            f"QM9's property line has {_COLUMNS} fields, but this has {len(properties)}. "
            "Copy the file again"
        )
    rows = frame.rows(5)
    return RawFrame(
        frame.file,
        frame.number,
        _QM9,
        numbers=parse_elements([row[0] for row in rows]),
        positions=Words([word for row in rows for word in row[1:4]], 3),
        info={key: Words([properties[column]], 1)},
        line=frame.line,
    )


def _energy_column(frame: Frame, key: str) -> int:
    name = key.lower()
    if name in _ENERGY_COLUMNS:
        return _ENERGY_COLUMNS[name]
    if name in _NOT_A_SUM:
        cause = f"is {_NOT_A_SUM[name]}, not a sum over atoms, so a potential cannot represent it"
    elif name == "cv":
        cause = "is a heat capacity, and a potential is an energy that is a sum over atoms"
    else:
        cause = "is not a property of QM9"
    raise PotflowError(str(frame.refusal(f"`{key}` {cause}. {_CHOOSE}")))
