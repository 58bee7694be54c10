"""The settings of a run."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    ModelWrapValidatorHandler,
    PrivateAttr,
    StrictBool,
    field_validator,
    model_validator,
)

from potflow.config.debugging import Debugging
from potflow.config.values import (
    Count,
    Name,
    Number,
    Section,
    Seed,
    Size,
    Weight,
    Widths,
    numbers_within,
    to_list,
    to_lower,
    to_number,
)
from potflow.networks import NETWORKS, OWN_NETWORK, code_digest

DEFAULT_LEARNING_RATES = {"soap": 6e-3, "adam": 3e-3}
DEFAULT_WARMUP_SHARE = 0.02
# Of the default learning rate, for a run that starts from a trained model.
FINE_TUNING_SHARE = 0.25

Precision = Literal["float32", "float64", "mixed_bfloat16", "mixed_float16"]

_NOT_IN_RECIPE = {
    "batch_cache",
    "checkpoint_steps",
    "checkpoint_minutes",
    "worker_timeout",
    "device",
    "devices",
    "nodes",
    "threads",
    "in_memory",
    "stage_to_tmpdir",
    "deterministic",
    "debug",
}
# Checkpoints are found by a hash of the recipe, and stored ones were named without these.
_IN_RECIPE_IF_SET = ("precision", "tf32", "window_median", "patience", "freeze")


class Model(Section):
    """The defaults here are those of PiNN's PiNet. A registered network may bring its own."""

    name: str = "pinet"
    cutoff: Annotated[Number, Field(gt=0)] = 4.0
    cutoff_function: Annotated[Literal["f1", "f2"], BeforeValidator(to_lower)] = "f1"
    basis: Annotated[Literal["polynomial", "gaussian"], BeforeValidator(to_lower)] = "polynomial"
    n_basis: Count = 4
    gamma: Annotated[Number, Field(gt=0)] = 3.0
    activation: Annotated[Literal["tanh", "silu", "gelu"], BeforeValidator(to_lower)] = "tanh"
    depth: Count = 4
    pp_nodes: Widths = [16, 16]
    pi_nodes: Widths = [16, 16]
    ii_nodes: Widths = [16, 16]
    out_nodes: Widths = [16, 16]
    rank: Annotated[Literal[3, 5], BeforeValidator(to_number)] | None = None
    options: Annotated[dict[str, JsonValue], BeforeValidator(numbers_within)] | None = None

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
    steps: Annotated[int, BeforeValidator(to_number), Field(ge=0)] = 10_000
    batch_size: Count = 100
    optimizer: Annotated[Literal["soap", "adam"], BeforeValidator(to_lower)] = "soap"
    learning_rate: Annotated[Number, Field(gt=0)] = Field(
        default_factory=lambda given: DEFAULT_LEARNING_RATES[given["optimizer"]]
    )
    warmup_steps: Annotated[int, BeforeValidator(to_number), Field(ge=0)] = Field(
        default_factory=lambda given: int(DEFAULT_WARMUP_SHARE * given["steps"])
    )
    average_decay: Annotated[Number, Field(ge=0, lt=1)] = 0.99
    loss: Annotated[Literal["huber", "absolute", "squared"], BeforeValidator(to_lower)] = "huber"
    per_atom: StrictBool = False
    energy_weight: Weight = 1.0
    forces_weight: Weight = 1.0
    stress_weight: Weight = 1.0
    freeze: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(to_list)] = []
    window_median: Count | None = None
    patience: Count | None = None
    batch_cache: Count = 1
    checkpoint_steps: Count = 1000
    checkpoint_minutes: Annotated[Number, Field(gt=0)] = 10.0
    worker_timeout: Annotated[Number, Field(gt=0)] = 600.0
    device: Annotated[Literal["auto", "cpu", "gpu"], BeforeValidator(to_lower)] = "auto"
    threads: Count | None = None
    in_memory: StrictBool | None = None
    stage_to_tmpdir: StrictBool = False
    devices: Count | None = None
    nodes: Count = 1
    precision: Annotated[Precision, BeforeValidator(to_lower)] = "float32"
    tf32: StrictBool = False
    deterministic: StrictBool = False
    debug: Debugging = Field(default_factory=Debugging)

    @model_validator(mode="after")
    def _warmup_ends(self) -> Self:
        if self.warmup_steps >= max(self.steps, 1):
            raise ValueError("`warmup_steps` must be less than `steps`")
        return self

    @model_validator(mode="after")
    def _some_label_counts(self) -> Self:
        if not (self.energy_weight or self.forces_weight or self.stress_weight):
            raise ValueError("every label has a weight of 0. Raise one")
        return self

    def recipe(self) -> dict[str, Any]:
        """The settings that say what is trained, without those that say where and how safely."""
        changed = self.model_dump(exclude_defaults=True)
        unused = {name for name in _IN_RECIPE_IF_SET if name not in changed}
        return self.model_dump(exclude=_NOT_IN_RECIPE | unused)


class Start(Section):
    """Another run, or a model's folder. A bare word is a run's name if there is such a run."""

    run: Name | None = None
    seed: Seed | None = None
    model: Annotated[str, Field(min_length=1)] | None = None
    _bare: bool = PrivateAttr(False)

    @model_validator(mode="wrap")
    @classmethod
    def _from_text(cls, given: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, str | int) or isinstance(given, bool):
            return handler(given)
        start = handler({"model": str(given)})
        start._bare = True
        return start

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if bool(self.run) == bool(self.model) or (self.model and self.seed is not None):
            raise ValueError("give either a `run`, with or without a `seed`, or a `model` folder")
        return self

    @property
    def is_bare(self) -> bool:
        return self._bare

    @property
    def folder(self) -> Path:
        return Path(os.path.expanduser(self.model or ""))  # noqa: PTH111

    def seed_for(self, own: int, offered: list[int]) -> int:
        """The seed of the earlier run that the seed `own` starts from."""
        if self.seed is not None:
            return self.seed
        return offered[0] if len(offered) == 1 else own


class Swept(Section):
    """The run whose sweep gave this one, and the value of each swept setting."""

    run: Name
    values: dict[str, JsonValue]


class Run(Section):
    dataset: Name
    seeds: Annotated[list[Seed], BeforeValidator(to_list), Field(min_length=1)] = [0]
    model: Model = Field(default_factory=Model)
    training: Training = Field(default_factory=Training)
    train_size: Size | None = None
    start_from: Start | None = None
    swept: Swept | None = None
    _stated_network: set[str] = PrivateAttr(default_factory=set)

    @model_validator(mode="wrap")
    @classmethod
    def _note_network(cls, given: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        run = handler(given)
        if isinstance(given, dict) and isinstance(model := given.get("model"), dict):
            run._stated_network = {key for key, value in model.items() if value is not None}
        return run

    @property
    def stated_network(self) -> set[str]:
        """The keys of `model` that the config gives, and not a network's defaults."""
        return self._stated_network

    @field_validator("train_size")
    @classmethod
    def _several(cls, size: int | float) -> int | float:
        if size == 0 or (size == 1 and isinstance(size, int)):
            raise ValueError(f"{size} is too few structures. Write 1.0 for all of them")
        return size

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        training = self.training
        if not (training.steps or self.start_from):
            raise ValueError("`steps: 0` only evaluates a model. Give `start_from`, or more steps")
        if self.start_from and "learning_rate" not in training.model_fields_set:
            rate = FINE_TUNING_SHARE * training.learning_rate
            self.training = training.model_copy(update={"learning_rate": rate})
        return self

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is given twice. Give each once")
        return seeds
