"""Predictions and scores for any weights and any data, apart from the training's own variables."""

from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from potflow.data.batches import Part
from potflow.errors import PotflowError
from potflow.models.engine import Engine
from potflow.models.potential import Potential, Weights
from potflow.models.predict import Predictor
from potflow.structure import Structure
from potflow.training.learner import Learner, check_weights
from potflow.training.objective import Objective, PenaltyFn, penalty_of
from potflow.training.sources import structures_in
from potflow.training.validation import means_of, totals_of


class Inference:
    """It uses one device and no other process, so one worker may call it alone."""

    def __init__(self, learner: Learner, device: str) -> None:
        self._learner, self._device = learner, device
        self._version: int | None = None

    def scores(
        self, part: Part, loss: Objective, penalty: PenaltyFn | None, params: Weights | None
    ) -> dict[str, float]:
        with tf.device(self._device):
            potential = self._holding(params)
            predictor = self._predictors[loss.needs_derivatives or bool(part.has("forces").any())]
            scores = means_of(totals_of(predictor, part, loss))
            if penalty:
                scores["penalty"] = float(penalty_of(penalty, potential.get_weights()))
        return scores

    def predictions(self, data: Any, params: Weights | None) -> list[Structure]:
        with tf.device(self._device):
            self._holding(params)
            given, again = tee(structures_in(data, labelled=False))
            return [
                replace(structure, energy=own.energy, forces=own.forces, stress=own.stress)
                for own, structure in zip(self._engine.label_each(given), again, strict=True)
            ]

    def save(self, folder: Path, params: Weights | None) -> None:
        with tf.device(self._device):
            potential = self._holding(params)
            if not all(np.isfinite(own).all() for own in potential.get_weights().values()):
                raise PotflowError(
                    f"{folder}: not written, as a weight is not finite. Call `restore()` first, or "
                    "give `best_inference_params`."
                )
            potential.save(folder)

    def _holding(self, params: Weights | None) -> Potential:
        """One potential takes each set of weights in turn, so that nothing compiles twice."""
        learner = self._learner
        if self._version != learner.version:
            potential = learner.new_potential()
            self._engine = Engine(potential)
            self._predictors = [Predictor(potential, on, learner.compiled) for on in (False, True)]
            self._version = learner.version
        current, potential = learner.get("weights"), self._engine.potential
        potential.set_weights(
            current if params is None else check_weights(params, current, "params")
        )
        return potential
