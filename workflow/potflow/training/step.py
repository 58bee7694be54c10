"""One update of one device's weights, as XLA programs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from potflow.data.batches import Batch
from potflow.models.adapting import freeze
from potflow.models.feed import batch_spec
from potflow.models.network import named_weights
from potflow.models.potential import Potential
from potflow.models.precision import full_precision
from potflow.training.objective import Objective, PenaltyFn, penalty_of
from potflow.training.scaling import LossScale

_SCALAR = tf.TensorSpec([], tf.float32)


class Step:
    """A device that is alone calls `run`. Several call `share`, sum the results, and call `apply`.

    `run` and `apply` return the loss and the gradient's norm, as one tensor of two numbers.
    """

    def __init__(
        self,
        potential: Potential,
        loss: Objective,
        optimizer: keras.optimizers.Optimizer,
        compiled: bool = True,
        penalty: PenaltyFn | None = None,
        frozen: Sequence[str] = (),
    ) -> None:
        self.potential, self.loss, self.optimizer = potential, loss, optimizer
        self.compiled, self._penalty = compiled, penalty
        # It is validated as it will be saved.
        self.average = potential.copy(full_precision(potential.precision))
        for own in potential, self.average:
            freeze(own.network, frozen)
        self.scaling = LossScale() if potential.precision == "mixed_float16" else None
        optimizer.build(potential.variables)

        def program(function: Callable[..., tf.Tensor], *signature: Any) -> Any:
            return tf.function(function, list(signature), jit_compile=compiled, autograph=False)

        batch = batch_spec(potential.dtype)
        self._lengths = [math.prod(variable.shape) for variable in potential.variables]
        vector = tf.TensorSpec([sum(self._lengths) + 2], potential.dtype)
        self.run = program(self._fused, batch, _SCALAR, _SCALAR)
        self.share = program(self._share, batch)
        self.apply = program(self._apply, vector, _SCALAR, _SCALAR)

    def gradient(self, batch: Batch) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The batch's mean loss, and its gradient for each of the potential's variables."""
        with tf.GradientTape() as tape:
            predicted = self.potential.predict(batch, self.loss.needs_derivatives)
            loss = self.loss.total(predicted, batch) / tf.maximum(_structures(batch), 1)
            if self._penalty:
                penalty = penalty_of(self._penalty, named_weights(self.potential.network))
                loss += tf.cast(penalty, loss.dtype)
            scaled = loss * self.scaling.scale if self.scaling else loss
        # Forces alone leave the biases that only shift the energy without a gradient.
        variables = self.potential.variables
        gradients = [
            tf.zeros(v.shape, v.dtype) if g is None else tf.convert_to_tensor(g)
            for g, v in zip(tape.gradient(scaled, variables), variables, strict=True)
        ]
        return loss, [g / self.scaling.scale for g in gradients] if self.scaling else gradients

    def update(self, gradients: Sequence[tf.Tensor], rate: tf.Tensor, decay: tf.Tensor) -> None:
        """Move the weights at this learning rate, then their average towards them."""
        self.optimizer.learning_rate = rate
        self.optimizer.apply(gradients, self.potential.variables)
        decay = tf.cast(decay, self.potential.dtype)
        for mean, weight in zip(self.average.variables, self.potential.variables, strict=True):
            mean.assign(decay * mean + (1 - decay) * weight)

    def _fused(self, batch: Batch, rate: tf.Tensor, decay: tf.Tensor) -> tf.Tensor:
        return self._updated(*self.gradient(batch), rate, decay)

    def _share(self, batch: Batch) -> tf.Tensor:
        """Gradient, loss and 1 in one vector, times the structures, so that shares simply add."""
        loss, gradients = self.gradient(batch)
        pieces = [tf.reshape(piece, [-1]) for piece in (*gradients, loss, tf.ones_like(loss))]
        return _structures(batch) * tf.concat(pieces, axis=0)

    def _apply(self, summed: tf.Tensor, rate: tf.Tensor, decay: tf.Tensor) -> tf.Tensor:
        *flat, loss = tf.split(summed[:-1] / summed[-1], [*self._lengths, 1])
        pairs = zip(flat, self.potential.variables, strict=True)
        return self._updated(loss[0], [tf.reshape(g, v.shape) for g, v in pairs], rate, decay)

    def _updated(
        self, loss: tf.Tensor, gradients: list[tf.Tensor], rate: tf.Tensor, decay: tf.Tensor
    ) -> tf.Tensor:
        norm = tf.linalg.global_norm(gradients)
        if self.scaling:
            norm = self.scaling.guard(norm, lambda: self.update(gradients, rate, decay))
        else:
            # So that the run that stops here still has weights to go on from.
            finite = tf.math.is_finite(loss) & tf.math.is_finite(norm)
            tf.cond(finite, lambda: self.update(gradients, rate, decay), lambda: None)
        return tf.stack([loss, norm])


def _structures(batch: Batch) -> tf.Tensor:
    return tf.reduce_sum(tf.sign(batch.weights))
