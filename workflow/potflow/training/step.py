"""One update of the weights, as an XLA program."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from potflow.data.batches import Batch
from potflow.models.feed import BATCH_SPEC
from potflow.models.potential import Potential
from potflow.training.recipe import energy_losses

_SCALAR = tf.TensorSpec([], tf.float32)


class Step:
    """`gradient` and `update` share nothing but the gradients, so an all-reduce can go between.

    On one device, `run` fuses the two into one program. It returns the loss and the gradient's
    norm, as one tensor of two numbers.
    """

    def __init__(
        self, potential: Potential, optimizer: keras.optimizers.Optimizer, compiled: bool = True
    ) -> None:
        self.potential, self.optimizer = potential, optimizer
        self.average = potential.copy()
        optimizer.build(potential.variables)
        self.run = tf.function(
            self._fused, [BATCH_SPEC, _SCALAR, _SCALAR], jit_compile=compiled, autograph=False
        )

    def gradient(self, batch: Batch) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The batch's mean loss, and its gradient for each of the potential's variables."""
        with tf.GradientTape() as tape:
            errors = tf.cast(self.potential.residual_energies(batch), tf.float32) - batch.energies
            losses = energy_losses(errors, self.potential.energy_scale)
            loss = tf.reduce_sum(batch.weights * losses) / tf.reduce_sum(batch.weights)
        return loss, tape.gradient(loss, self.potential.variables)

    def update(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor, decay: tf.Tensor) -> None:
        """Move the weights at this learning rate, then their average towards them."""
        self.optimizer.learning_rate = rate
        self.optimizer.apply(gradients, self.potential.variables)
        for mean, weight in zip(self.average.variables, self.potential.variables, strict=True):
            mean.assign(decay * mean + (1 - decay) * weight)

    def _fused(self, batch: Batch, rate: tf.Tensor, decay: tf.Tensor) -> tf.Tensor:
        loss, gradients = self.gradient(batch)
        self.update(gradients, rate, decay)
        return tf.stack([loss, tf.linalg.global_norm(gradients)])
