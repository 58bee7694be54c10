"""Scores a potential on the validation part."""

import numpy as np

from potflow.data.batches import Part
from potflow.models.potential import Potential
from potflow.models.predict import Predictor
from potflow.training.recipe import energy_losses


class Validator:
    def __init__(self, potential: Potential, part: Part) -> None:
        self._scale = potential.energy_scale
        self._predictor = Predictor(potential)
        self._feed = self._predictor.feed(part)
        self._labels = potential.dress.residuals(part.cache.catalogue)[part.rows]

    def __call__(self) -> dict[str, float]:
        errors = self._predictor.residual_energies(self._feed) - self._labels
        return {
            "validation_loss": float(np.mean(energy_losses(errors, self._scale))),
            "validation_energy_mae": float(np.abs(errors).mean()),
        }
