"""The settings of a dataset."""

import re
from typing import Annotated, Any, Literal, Self

from ase.data import chemical_symbols
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from potflow.config.values import (
    Name,
    Number,
    Section,
    Seed,
    Size,
    check_url,
    to_list,
    to_lower,
)
from potflow.units import unit_size

PARTS = ("train", "validation", "test")


class Source(Section):
    """A file, folder or glob, or one file to download from the first mirror that has it."""

    path: Annotated[str, Field(min_length=1)] | None = None
    urls: Annotated[list[Annotated[str, AfterValidator(check_url)]], BeforeValidator(to_list)] = []
    sha256: str | None = None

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


Sources = Annotated[list[Source], BeforeValidator(to_list)]
SomeSources = Annotated[Sources, Field(min_length=1)]


class Keys(Section):
    """The source's own name for each label."""

    energy: str | None = None
    forces: str | None = None
    stress: str | None = None
    virial: str | None = None

    @model_validator(mode="after")
    def _one_stress(self) -> Self:
        if self.stress and self.virial:
            raise ValueError("`stress` and `virial` give the same label. Keep one")
        return self


class Units(Section):
    """The source's units. Unset, they are eV and Å, and forces and stress follow those two."""

    energy: str | None = None
    length: str | None = None
    forces: str | None = None
    stress: str | None = None

    @field_validator("*")
    @classmethod
    def _known(cls, name: str, info: ValidationInfo) -> str:
        unit_size(str(info.field_name), name)
        return name

    def sizes(self) -> dict[str, float]:
        """For each quantity, the factor that takes the source's values to eV and Å."""
        given = {q: unit_size(q, name) for q, name in self.model_dump(exclude_none=True).items()}
        energy, length = given.get("energy", 1.0), given.get("length", 1.0)
        derived = {"forces": energy / length, "stress": energy / length**3}
        return {"energy": energy, "length": length, "virial": energy} | derived | given


class Split(Section):
    """A float is a fraction and an integer a count. Unset, `train` takes the rest."""

    train: Size | None = None
    validation: Size | None = None
    test: Size | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.train == 0:
            raise ValueError("`train` is 0, which leaves nothing to train on")
        if self.train == 1 and isinstance(self.train, int):
            raise ValueError("`train: 1` is one structure. Write 1.0 for all of them")
        total = sum(size for size in self.sizes().values() if isinstance(size, float))
        if total > 1 + 1e-9:
            raise ValueError(f"the fractions add up to {total:g}. Make them add up to 1 or less")
        return self

    def sizes(self) -> dict[str, int | float]:
        return {part: getattr(self, part) for part in PARTS if getattr(self, part)}


class Dressing(Section):
    """Where the dress comes from. `auto` takes isolated atoms if the source has them all."""

    origin: Annotated[
        Literal["auto", "fit", "isolated_atoms", "given"], BeforeValidator(to_lower)
    ] = "auto"
    source: SomeSources | None = None
    energies: Annotated[dict[str, Number], Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        if isinstance(given, str):
            if "." in given or "/" in given:
                raise ValueError(f"give a file of single atoms as `{{source: {given}}}`")
            return {"origin": given}
        if not isinstance(given, dict):
            return given
        # As short as an element's symbol, which no setting's name is.
        energies = {str(key): value for key, value in given.items() if len(str(key)) <= 2}
        if energies and given.get("energies"):
            raise ValueError("put every element under `energies`, or none")
        settings = {key: value for key, value in given.items() if str(key) not in energies}
        return settings | {"energies": energies} if energies else given

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        for name in self.energies or ():
            if name not in chemical_symbols[1:]:
                raise ValueError(f"`{name}` is not an element's symbol")
        implied = [("given", self.energies), ("isolated_atoms", self.source)]
        origins = {origin for origin, value in implied if value} | {self.origin} - {"auto"}
        if len(origins) > 1 or (origins == {"given"} and not self.energies):
            raise ValueError("give one of: fit, isolated_atoms, a `source`, each element's energy")
        if origins:
            self.origin = origins.pop()  # type: ignore[assignment]
        return self


class Dataset(Section):
    source: SomeSources
    exclude: Sources = []
    keys: Keys = Field(default_factory=Keys)
    units: Units = Field(default_factory=Units)
    split: Split = Field(default_factory=Split)
    dress: Dressing = Field(default_factory=Dressing)
    validation_set: SomeSources | None = None
    test_sets: dict[Name, SomeSources] = {}

    @model_validator(mode="after")
    def _resolve_split(self) -> Self:
        for name in ("train", "validation"):
            if name in self.test_sets:
                raise ValueError(f"a test set cannot be named `{name}`. Choose another name")
        split = self.split
        if all(getattr(split, part) is None for part in PARTS):
            split.validation = None if self.validation_set else 0.1
            split.test = None if self.test_sets else 0.1
            split.train = round(1.0 - sum(split.sizes().values()), 1)
        if split.validation and self.validation_set:
            raise ValueError("`validation` is in both `split` and `validation_set`. Remove one")
        if split.test and "test" in self.test_sets:
            raise ValueError("`test` is in both `split` and `test_sets`. Remove one, or rename it")
        return self
