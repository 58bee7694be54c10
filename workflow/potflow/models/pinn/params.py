"""PiNN's params.yml in potflow's terms, or the reason why it has no exact counterpart."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import numpy as np
from ase.data import chemical_symbols
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from potflow.config import Count, Model, Number, Widths
from potflow.errors import PotflowError
from potflow.models.pinn.dump import read_dump

RETRAIN = "Train a potflow model on its data instead."
WEIGHTED = "`weighted` adds matrices to the vector layers, which potflow's PiNet2 does not have"

_NETWORKS = {"PiNet": "pinet", "PiNet2": "pinet2"}
_ACTIVATIONS = {"tanh": "tanh", "swish": "silu", "silu": "silu", "gelu": "gelu"}
# cos²(x/2) = (cos x + 1)/2, so `hip` is f1 under another name.
_CUTOFF_FUNCTIONS = {"f1": "f1", "f2": "f2", "hip": "f1"}
_GAMMA = 3.0

_Positive = Annotated[Number, Field(gt=0)]
_Element = Annotated[Count, Field(lt=len(chemical_symbols))]
_Schema = TypeVar("_Schema", bound=BaseModel)


class Energies(BaseModel):
    """PiNN predicts e_unit · (network / e_scale + e_dress). Its other settings shape the loss."""

    model_config = ConfigDict(allow_inf_nan=False)

    e_dress: dict[_Element, Number] | None = None
    e_scale: _Positive = 1.0
    e_unit: _Positive = 1.0


class _Network(BaseModel):
    """PiNN's defaults, the same for both networks. Its file has only what differs from them."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    atom_types: Annotated[list[_Element], Field(min_length=1)] = [1, 6, 7, 8]
    rc: _Positive = 4.0
    cutoff_type: Literal["f1", "f2", "hip"] = "f1"
    basis_type: Literal["polynomial", "gaussian"] = "polynomial"
    n_basis: Count | list[Number] = 4
    gamma: Number | list[Number] = _GAMMA
    center: Number | list[Number] | None = None
    pp_nodes: Widths = [16, 16]
    pi_nodes: Widths = [16, 16]
    ii_nodes: Widths = [16, 16]
    out_nodes: Widths = [16, 16]
    out_units: Count = 1
    out_extra: dict[str, Any] = {}
    out_pool: Any = False
    act: Any = "tanh"
    depth: Count = 4
    weighted: bool = False
    rank: Count = 3


class Params(NamedTuple):
    """`elements` are in the order of the network's inputs. `energies` is in PiNN's units."""

    settings: Model
    elements: list[int]
    energies: Energies


def read_params(folder: Path, length_size: float) -> Params:
    """`length_size` is the model's unit of length, in Å."""
    path = folder / "params.yml"
    if not folder.is_dir():
        raise PotflowError(f"{folder}: no such folder. Give the `model_dir` that PiNN trained in.")
    if not path.is_file():
        raise PotflowError(f"{path}: missing. Give the `model_dir` that PiNN trained in.")
    content = read_dump(path)
    model, of_model = _section(path, content, "model")
    name, of_network = _section(path, content, "network")
    if model != "potential_model":
        raise PotflowError(
            f"{path}: the model is a {model}, but potflow predicts only energies and their "
            "derivatives. Give a potential_model."
        )
    if name not in _NETWORKS:
        raise inexact(path, f"the network is {name}, and only PiNet and PiNet2 can be imported")
    network = _checked(path, _Network, of_network)
    if cause := _obstacle(name, network):
        raise inexact(path, cause)
    n_basis, gamma = (_gaussians if network.basis_type == "gaussian" else _powers)(path, network)
    settings = Model.model_validate(
        {
            "name": _NETWORKS[name],
            "cutoff": network.rc * length_size,
            "cutoff_function": _CUTOFF_FUNCTIONS[network.cutoff_type],
            "basis": network.basis_type,
            "n_basis": n_basis,
            "gamma": gamma / length_size**2,
            "activation": _ACTIVATIONS[network.act],
            "rank": network.rank if name == "PiNet2" else None,
            **network.model_dump(
                include={"depth", "pp_nodes", "pi_nodes", "ii_nodes", "out_nodes"}
            ),
        }
    )
    return Params(settings, network.atom_types, _checked(path, Energies, of_model))


def inexact(path: Path, cause: str) -> PotflowError:
    return PotflowError(f"{path}: {cause}. {RETRAIN}")


def _section(path: Path, content: Any, key: str) -> tuple[str, dict[str, Any]]:
    section = content.get(key) if isinstance(content, dict) else None
    if isinstance(section, dict) and isinstance(section.get("name"), str):
        given = section.get("params") or {}
        if isinstance(given, dict):
            return section["name"], given
    raise PotflowError(
        f"{path}: has no `{key}` with a `name` and `params`, so it is damaged or older than "
        "PiNN 1.0. Copy it again."
    )


def _checked(path: Path, schema: type[_Schema], given: dict[str, Any]) -> _Schema:
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        key = fault["loc"][0]
        if fault["type"] == "extra_forbidden":
            raise inexact(path, f"`{key}` is no setting of PiNN 2.0's networks") from None
        cause = fault["msg"].removeprefix("Value error, ")
        raise PotflowError(
            f"{path}: cannot import `{key}` with {fault['input']!r} ({cause}). Check it."
        ) from None


def _obstacle(name: str, network: _Network) -> str | None:
    if name == "PiNet" and (keys := network.model_fields_set & {"rank", "weighted", "out_extra"}):
        return f"`{min(keys)}` is a setting of PiNet2, but the network is PiNet"
    if network.rank == 5:
        return (
            "PiNN's rank 5 components are not orthonormal, so this model's energy depends on "
            "the orientation of a structure, which potflow's never does"
        )
    if network.rank != 3:
        return f"the network has rank {network.rank}, and only rank 3 can be imported"
    if network.weighted:
        return WEIGHTED
    if network.out_pool:
        return f"`out_pool: {network.out_pool}` pools the outputs, so they are no atom's energy"
    if network.out_units != 1 or network.out_extra:
        key = "out_extra" if network.out_extra else "out_units"
        return f"`{key}` gives each atom more outputs than its energy"
    if not (isinstance(network.act, str) and network.act in _ACTIVATIONS):
        return f"the activation `act: {network.act}` is none of {', '.join(_ACTIVATIONS)}"
    if len(set(network.atom_types)) < len(network.atom_types):
        return "`atom_types` lists an element twice"
    if name == "PiNet2" and network.pp_nodes[-1] != network.ii_nodes[-1]:
        return "`pp_nodes` and `ii_nodes` end in different widths, but the vectors have only one"
    return None


def _powers(path: Path, network: _Network) -> tuple[int, float]:
    """The number of basis functions, and a gamma that has no effect."""
    powers = network.n_basis
    if isinstance(powers, int):
        return powers, _GAMMA
    if not powers or powers != list(range(1, len(powers) + 1)):
        raise inexact(path, "`n_basis` lists powers other than potflow's 1, 2, 3, ...")
    return len(powers), _GAMMA


def _gaussians(path: Path, network: _Network) -> tuple[int, float]:
    """Their number and their gamma."""
    count = network.n_basis
    if network.center is not None:
        count = int(np.size(network.center))
        even = np.linspace(0, network.rc, count)
        if not (count and np.allclose(network.center, even, rtol=1e-7, atol=0)):
            raise inexact(
                path, "`center` gives custom centres, but potflow's lie evenly from 0 to the cutoff"
            )
    if not isinstance(count, int):
        raise inexact(path, "`n_basis` is a list, which a Gaussian basis cannot have")
    gammas = np.unique(network.gamma)
    if len(gammas) != 1 or gammas[0] <= 0:
        raise inexact(
            path, "`gamma` is not one positive value, which all potflow's Gaussians share"
        )
    return count, float(gammas[0])
