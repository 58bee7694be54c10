"""The settings of a source: where it is, and how its frames are to be understood."""

import re
from numbers import Real
from typing import Annotated, Any, Literal, Self

import numpy as np
from ase.cell import Cell
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from potflow.config.values import Number, Section, check_url, to_list, to_number
from potflow.units import unit_size


class Source(Section):
    """A file, folder or glob, or one file to download from the first mirror that has it."""

    path: Annotated[str, Field(min_length=1)] | None = None
    """A file, folder, glob or archive."""
    urls: Annotated[list[Annotated[str, AfterValidator(check_url)]], BeforeValidator(to_list)] = []
    """In place of `path`: mirrors of one file to [download](data.md#downloads), tried in order."""
    sha256: str | None = None
    """The file's checksum. Any other content is refused."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"urls" if "://" in given else "path": given}
        return given

    @field_validator("sha256", mode="before")
    @classmethod
    def _checksum(cls, value: Any) -> str:
        # YAML reads a checksum that has no letters as an integer.
        text = "0" * 64 if str(value) == "0" else str(value).lower()
        if not re.fullmatch(r"[0-9a-f]{64}", text):
            raise ValueError(f"expected 64 hexadecimal digits, not {value!r}")
        return text

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if bool(self.path) == bool(self.urls):
            raise ValueError("give either a path or `urls`")
        return self


class Keys(Section):
    """The source's own name for each label."""

    energy: str | None = None
    """The key of the total energy."""
    forces: str | None = None
    """The key of the forces."""
    stress: str | None = None
    """The key of the stress."""
    virial: str | None = None
    """In place of `stress`: the key of the virial."""

    @model_validator(mode="after")
    def _one_stress(self) -> Self:
        if self.stress and self.virial:
            raise ValueError("`stress` and `virial` give the same label. Keep one")
        return self


class Units(Section):
    """The source's units. Unset, they are eV and Å, and forces and stress follow those two."""

    energy: str | None = None
    """eV, meV, Hartree, Ha or Eh, Rydberg or Ry, kcal/mol, kJ/mol."""
    length: str | None = None
    """angstrom or Å, Bohr, nm."""
    forces: str | None = None
    """An energy over a length, such as `Hartree/Bohr`; unset, it follows those two."""
    stress: str | None = None
    """GPa, MPa, Pa, bar, kbar, atm, or an energy over a volume, such as `eV/angstrom^3`; unset, it
    follows energy and length."""

    @field_validator("*")
    @classmethod
    def _known(cls, name: str, info: ValidationInfo) -> str:
        unit_size(str(info.field_name), name)
        return name

    def size(self, quantity: Literal["energy", "length"]) -> float:
        """What takes a value to eV or Å."""
        name = getattr(self, quantity)
        return unit_size(quantity, name) if name else 1.0


def _cell(given: Any) -> list[float]:
    """Nine numbers, from `none`, a cube's side, three lengths, those with angles, or vectors."""
    if given is False or str(given).lower() == "none":
        return [0.0] * 9
    if isinstance(given, str):
        given = re.findall(r"[^\s,;\[\]]+", given)
    numbers = [to_number(value) for value in np.ravel(np.array(given, dtype=object))]
    values = np.array([number if isinstance(number, Real) else np.nan for number in numbers], float)
    if len(values) not in (1, 3, 6, 9) or not np.isfinite(values).all():
        raise ValueError("expected 3 lengths in Å, those and 3 angles, 3 vectors, or `none`")
    if len(values) == 9:
        cell = values.reshape(3, 3)
    else:
        try:
            cell = Cell.new(np.resize(values, max(3, len(values)))).array
        except AssertionError:
            raise ValueError("no cell has these angles") from None
    if (len(values) < 9 and values.min() < 0) or np.linalg.matrix_rank(cell) < cell.any(1).sum():
        raise ValueError("the lengths must be positive, and the vectors independent")
    return cell.ravel().tolist()


def _label(given: Any) -> Any:
    name = given.lower() if isinstance(given, str) else given
    return (
        {"force": "forces", "virial": "stress"}.get(name, name) if isinstance(name, str) else name
    )


Label = Annotated[Literal["energy", "forces", "stress"], BeforeValidator(_label)]


class Interpretation(Section):
    """What a dataset says of all its sources, and a source of itself."""

    keys: Keys = Field(default_factory=Keys)
    """The source's own name for each label."""
    units: Units = Field(default_factory=Units)
    """The source's own units."""
    ignore: Annotated[list[Label], BeforeValidator(to_list)] = []
    """Labels to leave out."""
    cell: Annotated[list[float], BeforeValidator(_cell)] | None = None
    """In Å, for frames that have no cell: one or three lengths, those and three angles, three
    vectors, or `none`."""

    @field_validator("ignore")
    @classmethod
    def _one_left(cls, labels: list[str]) -> list[str]:
        if len(set(labels)) == 3:
            raise ValueError("this leaves no label. Remove one, or the source")
        return sorted(set(labels))

    def meaning(self) -> list[Any]:
        """The same for settings that read alike, however their units are spelt."""
        units = self.units.model_dump(exclude_none=True)
        sizes = {quantity: unit_size(quantity, name) for quantity, name in units.items()}
        return [self.keys.model_dump(exclude_none=True), sizes, self.ignore, self.cell]

    def within(self, dataset: "Interpretation") -> "Interpretation":
        """These settings, and the dataset's where these are silent."""
        keys, units = dataset.keys.model_dump(), dataset.units.model_dump()
        if self.keys.stress or self.keys.virial:
            keys |= {"stress": None, "virial": None}
        if self.units.energy or self.units.length:
            units |= {"forces": None, "stress": None}  # they follow the source's own
        return Interpretation.model_construct(
            keys=Keys(**keys | self.keys.model_dump(exclude_none=True)),
            units=Units(**units | self.units.model_dump(exclude_none=True)),
            ignore=sorted({*self.ignore, *dataset.ignore}),
            cell=dataset.cell if self.cell is None else self.cell,
        )


class DataSource(Source, Interpretation):
    weight: Annotated[Number, Field(gt=0)] = 1.0
    """A factor on [its structures' terms in the loss](data.md#mixed-sources)."""


Sources = Annotated[list[Source], BeforeValidator(to_list)]
DataSources = Annotated[list[DataSource], BeforeValidator(to_list), Field(min_length=1)]
