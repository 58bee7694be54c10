"""A model's folder on disk: model.json describes it, and weights.npz holds its arrays."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from potflow import __version__
from potflow.config import Model
from potflow.data.dress import Dress
from potflow.errors import PotflowError, warn
from potflow.files import read_arrays, read_json, staged, write_arrays, write_json
from potflow.networks import code_digest

# Format 2 adds `precision`. A float32 model is written as format 1, which any potflow reads.
FORMAT = 2

_REMEDY = "Copy the model's folder again, whole; or delete it, and run its workflow again."


class Description(NamedTuple):
    settings: Model
    dress: Dress
    energy_scale: float
    precision: str = "float32"


def write_model(folder: Path, description: Description, weights: Mapping[str, Any]) -> None:
    content = {
        "format": 1,
        "potflow": __version__,
        "network": description.settings.model_dump(),
        "elements": description.dress.elements,
        "dress": description.dress.to_json(),
        "energy_scale": description.energy_scale,
    }
    if description.precision != "float32":
        content |= {"format": 2, "precision": description.precision}
    if code := code_digest(description.settings.name):
        content["code_sha256"] = code
    with staged(folder) as partial:
        write_json(partial / "model.json", content)
        write_arrays(partial / "weights.npz", weights)


def read_description(folder: Path) -> Description:
    path = folder / "model.json"
    if not path.is_file():
        raise PotflowError(f"{folder}: no model.json here. Give a run's `model` folder.")
    content = _read(read_json, path)
    try:
        if content["format"] > FORMAT:
            raise PotflowError(
                f"{folder}: model format {content['format']} is newer than this potflow "
                f"reads ({FORMAT}). Upgrade to potflow {content['potflow']} or later."
            )
        scale = _finite(content["energy_scale"])
        return Description(_settings(content, path), _dress(content), scale, _precision(content))
    except KeyError as error:
        raise _damaged(path, f"{error} is missing or unknown") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise _damaged(path, str(error)) from None


def warn_if_code_changed(folder: Path, name: str) -> None:
    """A user's own network is not in the folder, so an edit to it changes what a model predicts."""
    saved = _read(read_json, folder / "model.json").get("code_sha256")
    if saved and saved != code_digest(name):
        warn(
            f"{folder}: the module of `{name}` has changed since this model was saved, so its "
            "predictions may have too. Restore the module, or train again."
        )


def read_weights(folder: Path, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """The arrays, which must have just these names and shapes."""
    path = folder / "weights.npz"
    if not path.is_file():
        raise PotflowError(f"{path}: missing. {_REMEDY}")
    weights = _read(read_arrays, path)
    if {name: array.shape for name, array in weights.items()} != shapes:
        raise PotflowError(f"{path}: does not fit the network in model.json. {_REMEDY}")
    for name, array in weights.items():
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise _damaged(path, f"{name} is not all finite numbers")
    return weights


def _settings(content: dict[str, Any], path: Path) -> Model:
    try:
        return Model(**content["network"])
    except ValidationError as error:
        # A setting that does not go with the others has no place, but its message quotes it.
        first = error.errors()[0]
        name = (*first["loc"], *re.findall(r"`(\w+)`", first["msg"]), "name")[0]
        raise PotflowError(
            f"{path}: potflow {__version__} cannot build a network with this `{name}`. "
            f"Use potflow {content['potflow']}, which wrote it, or a later one."
        ) from None


def _dress(content: dict[str, Any]) -> Dress:
    elements = content["elements"]
    if sorted(elements) != sorted(Dress.from_json(content["dress"]).elements):
        raise ValueError("`elements` and `dress` name different elements")
    # The list gives the order of the network's inputs: a JSON tool may reorder the dress's keys.
    dress = Dress.from_json(content["dress"], elements)
    return replace(dress, energies=[_finite(energy) for energy in dress.energies])


def _precision(content: dict[str, Any]) -> str:
    precision = content["precision"] if content["format"] > 1 else "float32"
    if precision not in ("float32", "float64"):
        raise ValueError(f"{precision!r} is no precision")
    return str(precision)


def _finite(value: Any) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{value!r} is not a finite number")
    return float(value)


def _read(reader: Callable[[Path], Any], path: Path) -> Any:
    try:
        return reader(path)
    except PotflowError:
        # The reader's own remedy is for the files of a dataset.
        raise _damaged(path, "cut short or changed") from None


def _damaged(path: Path, cause: str) -> PotflowError:
    return PotflowError(f"{path}: damaged ({cause}). {_REMEDY}")
