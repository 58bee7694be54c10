"""The rows of a run's history, and the validation that each holds."""

from dataclasses import asdict
from typing import Any

import numpy as np

from potflow.data.batches import Part
from potflow.errors import warn
from potflow.files import digest
from potflow.training.datasets import Datasets
from potflow.training.keeper import Keeper
from potflow.training.learner import Learner
from potflow.training.objective import OwnLoss


def usable_validation(data: Datasets, learner: Learner, title: str) -> Part | None:
    """The validation structures that the model can be scored on, if there are any."""
    if (given := data.parts.get("validation")) is None:
        return None
    part, loss = given.made_of(learner.description.dress.elements), learner.objective()
    if len(part) < len(given):
        warn(
            f"{title}: {len(given) - len(part)} of the {len(given)} validation structures have an "
            "element that training has not seen, and are left out."
        )
    if isinstance(loss, OwnLoss):
        scored = any(part.has(label).any() for label in ("energy", "forces", "stress"))
    else:
        scored = loss.applies_to(part)
    if not scored:
        # Its loss would be 0 throughout, and the first weights would pass for the best.
        warn(
            f"{title}: the validation part has none of the labels that are trained on, so the "
            "model holds the last weights. Give it structures that have them."
        )
    return part if scored else None


def add_row(
    keeper: Keeper, learner: Learner, validation: Part | None, rate: float
) -> dict[str, Any]:
    state = keeper.state
    steps = state.step - (state.history[-1]["step"] if state.history else 0)
    row = {
        "step": state.step,
        "seconds": sum(state.seconds.values()),
        "train_loss": state.losses_since_row / steps,
    }
    _compare_like_losses(keeper, learner)
    if validation:
        scores = learner.validate(validation)
        row |= {f"validation_{name}": score for name, score in scores.items()}
        if not np.isfinite(loss := scores["loss"]):
            raise keeper.not_finite(f"the validation loss is not finite at step {state.step}")
        state.watched_losses.append(loss)
        if state.best_loss is None or loss < state.best_loss:
            state.best_step, state.best_loss = state.step, loss
            learner.keep_as_best()
    row["learning_rate"] = rate
    state.history.append(row)
    state.losses_since_row = 0.0
    return row


def _compare_like_losses(keeper: Keeper, learner: Learner) -> None:
    """Other labels or weights give a loss of another size, which might never beat the best."""
    state, loss = keeper.state, learner.objective()
    name = "own" if isinstance(loss, OwnLoss) else digest(asdict(loss))
    if state.scored_by not in (None, name) and state.watched_losses:
        warn(
            f"the loss has other labels or settings at step {state.step}, so the best weights and "
            "the stopping rules start anew."
        )
        keeper.forget_losses()
    state.scored_by = name
