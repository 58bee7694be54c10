"""A trainer's arguments, checked as the config's settings are."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from potflow.config import Dressing, Model, Training
from potflow.config_file import check_config
from potflow.data.dress import Dress
from potflow.errors import PotflowError
from potflow.models.folder import read_description
from potflow.networks import name_of
from potflow.training.objective import LossFn, PenaltyFn
from potflow.training.own_optimizer import OwnOptimizer


@dataclass(frozen=True)
class Setup:
    """What stays the same for a trainer's life."""

    model: Model
    training: Training
    seed: int
    dress: Dressing | Dress
    loss_fn: LossFn | None
    penalty_fn: PenaltyFn | None
    optimizer: OwnOptimizer | None


def checked_setup(
    model: Any,
    seed: int,
    dress: Any,
    loss_fn: LossFn | None,
    penalty_fn: PenaltyFn | None,
    settings: dict[str, Any],
) -> Setup:
    for name, function in ("loss_fn", loss_fn), ("penalty_fn", penalty_fn):
        if function is not None and not callable(function):
            raise PotflowError(f"Trainer: `{name}` must be a function, not {function!r}.")
    if loss_fn:
        _refuse(settings, "loss_fn", "loss per_atom energy_weight forces_weight stress_weight")
    optimizer, given = None, settings.get("optimizer")
    if isinstance(given, keras.optimizers.Optimizer) or callable(given):
        _refuse(settings, "optimizer", "learning_rate warmup_steps")
        optimizer = OwnOptimizer(settings.pop("optimizer"))
    settings = {k: v.item() if isinstance(v, np.generic) else v for k, v in settings.items()}
    if settings.get("steps") == 0:
        check_count("steps", 0)
    dataset = {"source": "given", "dress": "auto" if isinstance(dress, Dress) else dress}
    run = {"dataset": "d", "seeds": [seed], "model": _model_settings(model), "training": settings}
    try:
        config = check_config({"datasets": {"d": dataset}, "runs": {"r": run}}, "Trainer")
    except PotflowError as error:
        message = re.sub(r"runs\.r\.(training[.:] ?)?|datasets\.d\.", "", str(error))
        raise PotflowError(message.replace("runs.<name>.", "").replace("seeds:", "seed:")) from None
    if config.datasets["d"].dress.source:
        raise PotflowError(
            "Trainer: `dress` takes no `source`. Put those atoms in the training data, with "
            "`config_type=IsolatedAtom`."
        )
    dress = dress if isinstance(dress, Dress) else config.datasets["d"].dress
    checked = config.runs["r"]
    return Setup(
        checked.model, checked.training, checked.seeds[0], dress, loss_fn, penalty_fn, optimizer
    )


def check_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise PotflowError(f"`{name}` must be a whole number above 0, not {value!r}.")
    return int(value)


def _refuse(settings: Mapping[str, Any], own: str, replaced: str) -> None:
    for name in replaced.split():
        if settings.get(name) is not None:
            raise PotflowError(
                f"Trainer: `{name}` has no effect beside your own `{own}`. Set it in that."
            )


def _model_settings(model: Any) -> Any:
    if isinstance(model, os.PathLike):
        return read_description(Path(model)).settings
    if isinstance(model, str | type):
        model = {"name": model}
    if isinstance(model, Mapping) and isinstance(model.get("name"), type):
        return {**model, "name": name_of(model["name"])}
    if not isinstance(model, Mapping | Model):
        raise PotflowError(
            f"Trainer: `model` is a {type(model).__name__}. Give a network's name, a dict of its "
            "settings, or your own class, not an instance of it."
        )
    return model
