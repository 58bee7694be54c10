"""The settings of a network."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    StrictBool,
    field_validator,
    model_serializer,
    model_validator,
)

from potflow.config.values import (
    Count,
    Number,
    Section,
    Widths,
    numbers_within,
    to_lower,
    to_number,
)
from potflow.networks import NETWORKS, OWN_NETWORK, RECOMMENDED, code_digest, is_tabled

# Those that PiNet, PiNet2 and a user's own network have, and that their files list.
_OF_PINET = {
    "cutoff",
    "cutoff_function",
    "basis",
    "n_basis",
    "gamma",
    "activation",
    "depth",
    "pp_nodes",
    "pi_nodes",
    "ii_nodes",
    "out_nodes",
    "rank",
    "options",
}


class Model(Section):
    """The defaults here are those of PiNN's PiNet. A registered network may bring its own."""

    name: str = RECOMMENDED
    """[The network](networks.md), or `module:Class` for [your own](networks.md#your-own-network),
    which has the keys and defaults of `pinet`. Unset, it is the recommended one."""
    size: Annotated[Literal["small", "medium", "large"], BeforeValidator(to_lower)] = "medium"
    """[A choice of `channels` and `depth`](networks.md#sizes)."""
    cutoff: Annotated[Number, Field(gt=0)] = 4.0
    """The longest distance between neighbours, in Å."""
    depth: Count = 4
    """The number of blocks."""
    channels: Count = 32
    """The features of each order that an atom or a pair has."""
    repulsion: StrictBool = False
    """Whether nuclei that nearly touch [repel each other](networks.md#the-repulsive-core)."""
    n_basis: Count = 4
    """The number of radial functions."""
    cutoff_function: Annotated[Literal["f1", "f2"], BeforeValidator(to_lower)] = "f1"
    """How a pair fades at the cutoff."""
    basis: Annotated[Literal["polynomial", "gaussian"], BeforeValidator(to_lower)] = "polynomial"
    """The radial functions."""
    gamma: Annotated[Number, Field(gt=0)] = 3.0
    """The Gaussians' sharpness, in Å⁻²."""
    activation: Annotated[Literal["tanh", "silu", "gelu"], BeforeValidator(to_lower)] = "tanh"
    """What follows each layer of an MLP."""
    pp_nodes: Widths = [16, 16]
    """Layer widths on each atom."""
    pi_nodes: Widths = [16, 16]
    """Layer widths from two atoms to their pair."""
    ii_nodes: Widths = [16, 16]
    """Layer widths on each pair."""
    out_nodes: Widths = [16, 16]
    """Layer widths from each block to the energy."""
    rank: Annotated[Literal[3, 5], BeforeValidator(to_number)] | None = None
    """3 for vectors, or 5 to add l = 2 tensors."""
    options: Annotated[dict[str, JsonValue], BeforeValidator(numbers_within)] | None = None
    """Free settings of your own network. Text that looks like a number becomes one."""

    @model_validator(mode="before")
    @classmethod
    def _own_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        stated = {key: value for key, value in given.items() if value is not None}
        if not (network := NETWORKS.get(str(stated.get("name", RECOMMENDED)).lower())):
            return given
        size = str(stated.get("size", network.defaults.get("size"))).lower()
        return given | network.defaults | network.sizes.get(size, {}) | stated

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
        for key in sorted(self.model_fields_set - keys_of(self.name)):
            if getattr(self, key) is not None:
                named = "name" in self.model_fields_set
                remedy = (
                    "Remove it" if named else "Remove it, or give the `name` of another network"
                )
                raise ValueError(f"{self.name} has no `{key}`. {remedy}")
        return self

    @model_serializer(mode="wrap")
    def _own_keys(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        # Checkpoints are found by a hash of this, so a key for a later network must not enter it.
        listed = keys_of(self.name) | (set() if is_tabled(self.name) else _OF_PINET)
        return {key: value for key, value in handler(self).items() if key in listed}

    def identity(self) -> list[Any]:
        """All that says which network this is."""
        return [self.model_dump(), code_digest(self.name)]


def keys_of(name: str) -> set[str]:
    """The settings that a network takes."""
    if not (network := NETWORKS.get(name)):
        return {"name", *_OF_PINET}
    shared = set() if network.tabled else _OF_PINET - {"rank", "options"}
    return {"name", *shared, *network.defaults, *network.sizes.get("medium", ())}
