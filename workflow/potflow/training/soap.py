"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of Shampoo's preconditioner."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

Shape = tuple[int, int]


def _as_matrix(shape: Sequence[int]) -> Shape:
    return math.prod(shape[:-1]), shape[-1] if len(shape) else 1


class Soap(keras.optimizers.Optimizer):
    """Every variable is taken as a matrix, a bias as one row.

    Matrices of one shape are stacked, and so are the covariances of one size, so that a step is
    a few batched products and XLA has only one QR to compile for each size. The bases start as
    the identity, follow the covariances on every step at first, and then every `refresh_steps`.
    """

    def __init__(
        self,
        learning_rate: float,
        beta_1: float = 0.95,
        beta_2: float = 0.99,
        epsilon: float = 1e-8,
        refresh_steps: int = 10,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.refresh_steps = refresh_steps

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        groups = defaultdict(list)
        for number, variable in enumerate(variables):
            groups[_as_matrix(variable.shape)].append(number)
        self._shapes = tuple(groups)
        self._members = tuple(map(tuple, groups.values()))
        self._means, self._squares, self._covariances, self._bases = [], [], [], []
        for (rows, columns), members in groups.items():
            size = len(members)
            slot = partial(self.add_variable, dtype=variables[members[0]].dtype)
            self._means.append(slot((size, rows, columns), name="mean"))
            self._squares.append(slot((size, rows, columns), name="square"))
            # Two entries for each group: the side of its rows, then that of its columns.
            for side in (rows, columns):
                self._covariances.append(slot((size, side, side), name="covariance"))
                self._bases.append(slot((size, side, side), name="basis"))
                self._bases[-1].assign(np.tile(np.eye(side), (size, 1, 1)))

    def _backend_update_step(
        self, grads: Sequence[tf.Tensor], variables: Sequence[keras.Variable], learning_rate: Any
    ) -> None:
        """Keras' hook for optimizers that update all variables together."""
        by_number = {
            self._get_variable_index(variable): tf.convert_to_tensor(grad)
            for grad, variable in zip(grads, variables, strict=True)
        }
        gradients = [
            tf.stack([tf.reshape(by_number[number], shape) for number in members])
            for shape, members in zip(self._shapes, self._members, strict=True)
        ]
        for group, gradient in enumerate(gradients):
            direction = self._direction(group, gradient)
            for number, own in zip(self._members[group], tf.unstack(direction), strict=True):
                variable = self._trainable_variables[number]
                step = tf.cast(learning_rate, own.dtype) * tf.reshape(own, variable.shape)
                self.assign_sub(variable, step)
            of_rows = tf.matmul(gradient, gradient, transpose_b=True)
            of_columns = tf.matmul(gradient, gradient, transpose_a=True)
            self._average(self._covariances[2 * group], of_rows, self.beta_2)
            self._average(self._covariances[2 * group + 1], of_columns, self.beta_2)

        done = self.iterations.value
        due = (done < self.refresh_steps) | (done % self.refresh_steps == 0)
        state = [*self._bases, *self._squares]
        values = tf.cond(due, self._refreshed, lambda: [tf.convert_to_tensor(v) for v in state])
        for variable, value in zip(state, values, strict=True):
            variable.assign(value)

    def _average(self, variable: keras.Variable, sample: tf.Tensor, beta: float) -> tf.Tensor:
        value = beta * variable + (1 - beta) * sample
        variable.assign(value)
        return value

    def _direction(self, group: int, gradient: tf.Tensor) -> tf.Tensor:
        left, right = (tf.convert_to_tensor(b) for b in self._bases[2 * group : 2 * group + 2])

        def rotated(matrix: tf.Tensor) -> tf.Tensor:
            return tf.matmul(left, matrix, transpose_a=True) @ right

        steps = tf.cast(self.iterations + 1, gradient.dtype)
        mean = self._average(self._means[group], gradient, self.beta_1)
        square = self._average(self._squares[group], tf.square(rotated(gradient)), self.beta_2)
        mean /= 1 - self.beta_1**steps
        square /= 1 - self.beta_2**steps
        adam = rotated(mean) / (tf.sqrt(square) + self.epsilon)
        return tf.matmul(left @ adam, right, transpose_b=True)

    def _refreshed(self) -> list[tf.Tensor]:
        """New bases, by one step of orthogonal iteration, then the squares carried into them."""
        old = [tf.convert_to_tensor(basis) for basis in self._bases]
        new = list(old)
        for side in {basis.shape[-1] for basis in old} - {1}:
            places = [place for place, basis in enumerate(old) if basis.shape[-1] == side]
            covariance = tf.concat([self._covariances[place] for place in places], axis=0)
            basis = tf.concat([old[place] for place in places], axis=0)
            scale = tf.linalg.trace(covariance)[:, None, None] + 1e-30
            # The shift leaves the directions in which no gradient has been seen as they were.
            basis = tf.linalg.qr((covariance / scale) @ basis + 1e-7 * basis).q
            sizes = [old[place].shape[0] for place in places]
            for place, own in zip(places, tf.split(basis, sizes), strict=True):
                new[place] = own
        # The share of each old direction in each new one: variances add with these weights.
        overlaps = [
            tf.square(tf.matmul(a, b, transpose_a=True)) for a, b in zip(old, new, strict=True)
        ]
        squares = [
            tf.matmul(overlaps[2 * group], square, transpose_a=True) @ overlaps[2 * group + 1]
            for group, square in enumerate(self._squares)
        ]
        return [*new, *squares]

    def get_config(self) -> dict[str, Any]:
        names = ("beta_1", "beta_2", "epsilon", "refresh_steps")
        return super().get_config() | {name: getattr(self, name) for name in names}
