"""One update of the weights, as an XLA program."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from potflow.data.batches import Batch
from potflow.models.feed import BATCH_SPEC
from potflow.models.potential import Potential
from potflow.training.losses import Loss

_SCALAR = tf.TensorSpec([], tf.float32)


class Step:
    """`gradient` and `update` share nothing but the gradients, so an all-reduce can go between.

    On one device, `run` fuses the two into one program. It returns the loss and the gradient's
    norm, as one tensor of two numbers.
    """

    def __init__(
        self,
        potential: Potential,
        loss: Loss,
        optimizer: keras.optimizers.Optimizer,
        compiled: bool = True,
    ) -> None:
        self.potential, self.loss, self.optimizer = potential, loss, optimizer
        self.average = potential.copy()
        optimizer.build(potential.variables)
        self.run = tf.function(
            self._fused, [BATCH_SPEC, _SCALAR, _SCALAR], jit_compile=compiled, autograph=False
        )

    def gradient(self, batch: Batch) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The batch's mean loss, and its gradient for each of the potential's variables."""
        with tf.GradientTape() as tape:
            predicted = self.potential.predict(batch, self.loss.needs_derivatives)
            structures = tf.reduce_sum(tf.sign(batch.weights))
            loss = self.loss.total(predicted, batch) / structures
        # Forces alone leave the biases that only shift the energy without a gradient.
        variables = self.potential.variables
        gradients = zip(tape.gradient(loss, variables), variables, strict=True)
        return loss, [
            tf.zeros(v.shape) if g is None else tf.convert_to_tensor(g) for g, v in gradients
        ]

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
