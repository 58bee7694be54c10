"""Checks that all processes train alike. Those that differed would give no sign of it, or hang."""

import json
from typing import Any

import numpy as np

from potflow.errors import PotflowError
from potflow.files import digest
from potflow.training.arguments import Setup
from potflow.training.datasets import Datasets
from potflow.training.keeper import Keeper
from potflow.training.learner import Learner
from potflow.training.pace import Goal
from potflow.training.team import Team


def terms_of(
    goal: Goal, setup: Setup, data: Datasets, learner: Learner, keeper: Keeper, held: int
) -> dict[str, Any]:
    """Under the names that an error gives them. `held` is the most steps that one call runs."""
    _, dress, scale, _ = learner.description
    loss, validation = learner.loss, data.parts.get("validation")
    batches = data.loader and [len(rows) for rows in data.loader.first_pass]
    settings = {name: own for name, own in keeper.identity().items() if name != "training data"}
    own = [bool(setup.loss_fn), bool(setup.penalty_fn)]
    pauses = [held, setup.training.checkpoint_steps, data.epoch_length]
    return {
        "data": digest(data["train"].identity(), batches, validation and validation.identity()),
        "settings": digest(settings, setup.model.model_dump(), own, pauses),
        "step or goal": digest(goal, keeper.state.step),
        "learning rate": [setup.optimizer.rate(keeper.state.step)] if setup.optimizer else [],
        "dress": [*map(float, dress.elements), *map(float, dress.energies)],
        "scale of energies": [float(scale), *([loss.size, loss.atoms] if loss else [])],
    }


def agree(team: Team, terms: dict[str, Any]) -> None:
    """Every process must call this, and all get the error."""
    terms = terms | {"number of devices": [len(team.devices)]}
    chiefs = json.loads(team.from_chief(json.dumps(terms).encode()))
    apart = team.sum(np.array([not _alike(terms[n], chiefs[n]) for n in terms], np.float64))
    if names := [name for name, workers in zip(terms, apart, strict=True) if workers]:
        raise PotflowError(
            f"the workers differ in their {', '.join(names)}. Run the same script or config, on "
            "the same files and as many devices, in each."
        )


def _alike(ours: str | list[float], chiefs: str | list[float]) -> bool:
    if isinstance(ours, str) or len(ours) != len(chiefs):
        return ours == chiefs
    # The last digits of a fit can differ between machines.
    return np.allclose(np.array(ours), np.array(chiefs), rtol=1e-8, atol=1e-12)
