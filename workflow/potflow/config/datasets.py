"""The settings of a dataset."""

from typing import Annotated, Any, Literal, Self

from ase.data import chemical_symbols
from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    StrictBool,
    model_validator,
)

from potflow.config.sources import DataSources, Interpretation, Sources
from potflow.config.values import (
    Name,
    Number,
    Section,
    Seed,
    Size,
    to_lower,
)

PARTS = ("train", "validation", "test")


class Split(Section):
    """A float is a fraction and an integer a count. Unset, `train` takes the rest."""

    train: Size | None = None
    """The size of the training part. It may be [swept](studies.md#training-size)."""
    validation: Size | None = None
    """The size of the part that chooses the weights."""
    test: Size | None = None
    """The size of the part that only evaluation sees."""
    seed: Seed = 0
    """Sets which structure goes where."""
    group_by: Annotated[str, Field(min_length=1)] | None = None
    """`file`, `formula`, or a key of the frames such as `config_type`: [each group goes to one
    part](data.md#split)."""
    tail: StrictBool = False
    """Whether validation and test are [the end of each file](data.md#split)."""
    _is_default: bool = PrivateAttr(False)

    @property
    def group_key(self) -> str | None:
        """The key of the frames that names their group, if one does."""
        return None if self.group_by in ("file", "formula") else self.group_by

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.group_by and self.tail:
            raise ValueError("`group_by` keeps groups whole, and `tail` cuts each file. Keep one")
        if self.train == 0:
            raise ValueError("`train` is 0, which leaves nothing to train on")
        if self.train == 1 and isinstance(self.train, int):
            raise ValueError("`train: 1` is one structure. Write 1.0 for all of them")
        total = sum(size for size in self.sizes().values() if isinstance(size, float))
        if total > 1 + 1e-9:
            raise ValueError(f"the fractions add up to {total:g}. Make them add up to 1 or less")
        return self

    def fill_in(self, validation: bool, test: bool, train: bool = True) -> None:
        """If the config gives no size, give these parts their defaults."""
        if self._is_default or all(getattr(self, part) is None for part in PARTS):
            self._is_default, self.train = True, None
            self.validation = 0.1 if validation else None
            self.test = (0.1 if train else 1.0) if test else None
            self.train = round(1.0 - sum(self.sizes().values()), 1) or None

    @property
    def is_all_test(self) -> bool:
        return self.sizes() == {"test": 1.0} and isinstance(self.test, float)

    def sizes(self) -> dict[str, int | float]:
        return {part: getattr(self, part) for part in PARTS if getattr(self, part)}


class Dressing(Section):
    """Where the dress comes from."""

    origin: Annotated[
        Literal["auto", "fit", "isolated_atoms", "given"], BeforeValidator(to_lower)
    ] = "auto"
    """`auto` takes isolated atoms if the source has one of each element, and otherwise a fit."""
    source: DataSources | None = None
    """A source of single atoms, whose energies are taken."""
    energies: Annotated[dict[str, Number], Field(min_length=1)] | None = None
    """By element, in the dataset's `units`."""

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


class Filter(Section):
    max_force: Annotated[Number, Field(gt=0)] | None = None
    """The longest force on an atom, in eV/Å."""
    max_dress_distance: Annotated[Number, Field(gt=0)] | None = None
    """How far an energy may lie from a provisional dress, in eV for each atom."""


OnError = Annotated[Literal["refuse", "skip"], BeforeValidator(to_lower)]


class Dataset(Interpretation):
    source: DataSources
    """The structures that are split into parts."""
    extends: Name | None = None
    """A dataset whose structures this one holds too, [each in its old
    part](studies.md#a-second-round-of-data)."""
    exclude: Sources = []
    """[Lists of structures to leave out](data.md#exclusions)."""
    on_error: OnError = "refuse"
    """`skip` [drops and counts bad frames](data.md#bad-frames)."""
    check_energy_zeros: StrictBool = True
    """Whether to refuse files whose [energies count from different
    zeros](data.md#zeros-of-energy)."""
    filter: Filter = Field(default_factory=Filter)
    """Limits past which a structure is dropped."""
    split: Split = Field(default_factory=Split)
    """The parts of `source`."""
    dress: Dressing = Field(default_factory=Dressing)
    """The reference energy of each element."""
    validation_set: DataSources | None = None
    """A ready-made validation part."""
    test_sets: dict[Name, DataSources] = {}
    """Ready-made test parts, each under a name of your choice."""

    @model_validator(mode="after")
    def _resolve_split(self) -> Self:
        for name in ("train", "validation"):
            if name in self.test_sets:
                raise ValueError(f"a test set cannot be named `{name}`. Choose another name")
        split = self.split
        split.fill_in(validation=not self.validation_set, test=not self.test_sets)
        if split.validation and self.validation_set:
            raise ValueError("`validation` is in both `split` and `validation_set`. Remove one")
        if split.test and "test" in self.test_sets:
            raise ValueError("`test` is in both `split` and `test_sets`. Remove one, or rename it")
        return self
