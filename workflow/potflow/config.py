"""The config's schema: the one home of each default."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from ase.data import chemical_symbols
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StrictBool,
    ValidationInfo,
    field_validator,
    model_validator,
)

from potflow.networks import NETWORKS, OWN_NETWORK, code_digest
from potflow.units import unit_size

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.+-]*"
PARTS = ("train", "validation", "test")
DEFAULT_LEARNING_RATES = {"soap": 6e-3, "adam": 3e-3}
DEFAULT_WARMUP_SHARE = 0.02

_NUMERAL = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    if isinstance(value, str):
        # YAML 1.1 reads 1e-3 and 1e4 as text.
        try:
            return int(value) if value.isdigit() else float(value)
        except ValueError:
            raise ValueError(f"expected a number, not {value!r}") from None
    return value


def _size(value: Any) -> int | float:
    value = _number(value)
    if isinstance(value, int | float):
        if value == 0 or (0 < value <= 1 and isinstance(value, float)):
            return value
        if value >= 1 and float(value).is_integer():
            return int(value)
    raise ValueError(f"expected a fraction up to 1.0 or a whole count, not {value!r}")


def _name(value: Any) -> str:
    if isinstance(value, bool | None) or not re.fullmatch(NAME_PATTERN, str(value)):
        raise ValueError(
            f"{value!r} cannot name a folder. Use letters, digits and . _ + -, "
            "start with a letter or digit, and put quotes around yes, no, on, off and null"
        )
    return str(value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _numbers_within(value: Any) -> Any:
    """For settings that have no schema to say where YAML's text, such as 1e-3, is a number."""
    if isinstance(value, dict):
        return {key: _numbers_within(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_numbers_within(inner) for inner in value]
    if isinstance(value, str) and _NUMERAL.fullmatch(value):
        return float(value) if set(value) & set(".eE") else int(value)
    return value


def _url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected an http:// or https:// address. Give a local file as a path")
    return value


Number = Annotated[float, BeforeValidator(_number)]
Count = Annotated[int, BeforeValidator(_number), Field(gt=0)]
Seed = Annotated[int, BeforeValidator(_number), Field(ge=0, lt=2**32)]
Size = Annotated[int | float, BeforeValidator(_size)]
Name = Annotated[str, BeforeValidator(_name)]
Weight = Annotated[Number, Field(ge=0)]
Widths = Annotated[list[Count], Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, given: Any) -> Any:
        if isinstance(given, dict):
            known = cls.model_fields
            return {k: v for k, v in given.items() if v is not None or k not in known}
        return given


class Source(Section):
    """A file, folder or glob, or one file to download from the first mirror that has it."""

    path: Annotated[str, Field(min_length=1)] | None = None
    urls: Annotated[list[Annotated[str, AfterValidator(_url)]], BeforeValidator(_listed)] = []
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


Sources = Annotated[list[Source], BeforeValidator(_listed)]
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
        Literal["auto", "fit", "isolated_atoms", "given"], BeforeValidator(_lower)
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


class Model(Section):
    """The defaults here are those of PiNN's PiNet. A registered network may bring its own."""

    name: str = "pinet"
    cutoff: Annotated[Number, Field(gt=0)] = 4.0
    cutoff_function: Annotated[Literal["f1", "f2"], BeforeValidator(_lower)] = "f1"
    basis: Annotated[Literal["polynomial", "gaussian"], BeforeValidator(_lower)] = "polynomial"
    n_basis: Count = 4
    gamma: Annotated[Number, Field(gt=0)] = 3.0
    activation: Annotated[Literal["tanh", "silu", "gelu"], BeforeValidator(_lower)] = "tanh"
    depth: Count = 4
    pp_nodes: Widths = [16, 16]
    pi_nodes: Widths = [16, 16]
    ii_nodes: Widths = [16, 16]
    out_nodes: Widths = [16, 16]
    rank: Annotated[Literal[3, 5], BeforeValidator(_number)] | None = None
    options: Annotated[dict[str, JsonValue], BeforeValidator(_numbers_within)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _own_defaults(cls, given: Any) -> Any:
        if isinstance(given, dict) and (network := NETWORKS.get(str(given.get("name")).lower())):
            blank = {key for key, value in given.items() if value is None}
            return network.defaults | given | {k: network.defaults.get(k) for k in blank}
        return given

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if name.lower() in NETWORKS:
            return name.lower()
        if not OWN_NETWORK.fullmatch(name):
            choices = ", ".join(NETWORKS)
            raise ValueError(f"expected {choices} or `module:Class` for your own, not {name!r}")
        return name

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        for key in ("rank", "options") if self.name in NETWORKS else ():
            if getattr(self, key) is not None and key not in NETWORKS[self.name].defaults:
                raise ValueError(f"{self.name} has no `{key}`. Remove it")
        return self

    def identity(self) -> list[Any]:
        """All that says which network this is."""
        return [self.model_dump(), code_digest(self.name)]


class Training(Section):
    steps: Count = 10_000
    batch_size: Count = 100
    optimizer: Annotated[Literal["soap", "adam"], BeforeValidator(_lower)] = "soap"
    learning_rate: Annotated[Number, Field(gt=0)] = Field(
        default_factory=lambda given: DEFAULT_LEARNING_RATES[given["optimizer"]]
    )
    warmup_steps: Annotated[int, BeforeValidator(_number), Field(ge=0)] = Field(
        default_factory=lambda given: int(DEFAULT_WARMUP_SHARE * given["steps"])
    )
    average_decay: Annotated[Number, Field(ge=0, lt=1)] = 0.99
    loss: Annotated[Literal["huber", "absolute", "squared"], BeforeValidator(_lower)] = "huber"
    per_atom: StrictBool = False
    energy_weight: Weight = 1.0
    forces_weight: Weight = 1.0
    stress_weight: Weight = 1.0
    checkpoint_steps: Count = 1000
    device: Annotated[Literal["auto", "cpu", "gpu"], BeforeValidator(_lower)] = "auto"
    threads: Count | None = None

    @model_validator(mode="after")
    def _warmup_ends(self) -> Self:
        if self.warmup_steps >= self.steps:
            raise ValueError("`warmup_steps` must be less than `steps`")
        return self

    @model_validator(mode="after")
    def _some_label_counts(self) -> Self:
        if not (self.energy_weight or self.forces_weight or self.stress_weight):
            raise ValueError("every label has a weight of 0. Raise one")
        return self

    def recipe(self) -> dict[str, Any]:
        """The settings that say what is trained, without those that say where and how safely."""
        return self.model_dump(exclude={"checkpoint_steps", "device", "threads"})


class Run(Section):
    dataset: Name
    seeds: Annotated[list[Seed], BeforeValidator(_listed), Field(min_length=1)] = [0]
    model: Model = Field(default_factory=Model)
    training: Training = Field(default_factory=Training)

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is given twice. Give each once")
        return seeds


class Config(Section):
    datasets: Annotated[dict[Name, Dataset], Field(min_length=1)]
    runs: dict[Name, Run] = Field(
        default_factory=lambda given: {n: Run(dataset=n) for n in given.get("datasets", ())}
    )

    @model_validator(mode="after")
    def _datasets_exist(self) -> Self:
        for name, run in self.runs.items():
            if run.dataset not in self.datasets:
                raise ValueError(
                    f"runs.{name}.dataset: there is no dataset `{run.dataset}`. "
                    f"Choose from: {', '.join(self.datasets)}"
                )
        return self
