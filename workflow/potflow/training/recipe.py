"""How a potential is fitted: the scale of its labels, the loss, the optimizer and its schedule."""

from typing import Any

import keras
import numpy as np
from keras import ops

from potflow.config import Model, Training
from potflow.data.batches import Part
from potflow.data.dress import Dress
from potflow.models.potential import Potential
from potflow.training.soap import Soap

# Errors above this share of the energy scale count linearly, so that outliers do not dominate.
HUBER_WIDTH = 0.2
MAX_GRADIENT_NORM = 1.0
_FIRST_OUTPUT_SIZE = 0.01
_SMALLEST_SCALE = 1e-4  # eV, for data that the dress fits exactly


def energy_scale(train: Part, dress: Dress) -> float:
    """The size, in eV, of one atom's share of what the dress leaves, if the shares are random."""
    residuals = dress.residuals(train.cache.catalogue)[train.rows]
    return max(float(np.sqrt(np.mean(residuals**2 / train.atoms))), _SMALLEST_SCALE)


def untrained_potential(model: Model, train: Part, dress: Dress, seed: int) -> Potential:
    """It predicts little but the dress, so that no steps go on unlearning a random output."""
    potential = Potential(model, dress, energy_scale(train, dress), seed)
    for weights in potential.network.output_weights():
        weights.assign(_FIRST_OUTPUT_SIZE * weights)
    return potential


def energy_losses(errors: Any, scale: float) -> Any:
    """The Huber loss of each structure's error in eV. Far from zero it is |error| / scale."""
    size = ops.abs(errors) / scale
    return ops.where(size < HUBER_WIDTH, size**2 / (2 * HUBER_WIDTH), size - HUBER_WIDTH / 2)


def make_optimizer(training: Training) -> keras.optimizers.Optimizer:
    kind = {"soap": Soap, "adam": keras.optimizers.Adam}[training.optimizer]
    return kind(training.learning_rate, global_clipnorm=MAX_GRADIENT_NORM)


def learning_rate(training: Training, step: int) -> float:
    """For the update that follows `step` finished ones: a linear rise, then a linear fall to 0."""
    rising = (step + 1) / (training.warmup_steps + 1)
    falling = (training.steps - step) / (training.steps - training.warmup_steps)
    return training.learning_rate * min(rising, falling)


def average_decay(training: Training, step: int) -> float:
    """Short at first, so that the average soon forgets the random start."""
    return min(training.average_decay, step / (step + 10))
