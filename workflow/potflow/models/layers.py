"""The pieces that networks share. Every Dense has a name of its own, which model files use."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import keras
import tensorflow as tf

Initializers = Iterator[keras.initializers.Initializer]


class Graph(NamedTuple):
    """Atoms and their ordered pairs. The second half of the pairs reverses the first."""

    species: tf.Tensor  # (atoms,)
    first: tf.Tensor  # (pairs,)
    second: tf.Tensor  # (pairs,)
    vectors: tf.Tensor  # (pairs, 3) from first to second, in Å


def cosine_cutoff(distances: tf.Tensor, cutoff: float) -> tf.Tensor:
    """Falls from 1 to 0 at the cutoff, with no slope there, and stays 0."""
    inside = (tf.cos(math.pi / cutoff * distances) + 1) / 2
    return tf.where(distances < cutoff, inside, tf.zeros_like(inside))


def polynomial_basis(envelope: tf.Tensor, size: int) -> tf.Tensor:
    """(pairs, size): the powers 1 to `size` of the cutoff function."""
    powers = [envelope]
    for _ in range(size - 1):
        powers.append(powers[-1] * envelope)
    return tf.stack(powers, axis=1)


def dense(
    inputs: int, outputs: int, initializers: Initializers, name: str, use_bias: bool = True
) -> keras.layers.Dense:
    layer = keras.layers.Dense(
        outputs, use_bias=use_bias, kernel_initializer=next(initializers), name=name
    )
    layer.build((None, inputs))
    return layer


class Stack(keras.layers.Layer):
    """Dense layers, with tanh after each, the last too, unless it is `linear`."""

    def __init__(
        self,
        widths: Sequence[int],
        initializers: Initializers,
        name: str,
        use_bias: bool = True,
        linear: bool = False,
    ) -> None:
        super().__init__(name=name)
        self.linear = linear
        self.stack = [
            dense(inputs, outputs, initializers, f"{name}_{number}", use_bias)
            for number, (inputs, outputs) in enumerate(pairwise(widths))
        ]
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        for layer in self.stack:
            x = layer(x) if self.linear else tf.tanh(layer(x))
        return x


class PairLayer(keras.layers.Layer):
    """Σ_b MLP([q_i, q_j])_kb · e_b: a radial function whose shape depends on both atoms.

    `widths` starts with that of q. The last layer is widths[-1] × basis wide, b fastest.
    """

    def __init__(
        self, widths: Sequence[int], basis: int, initializers: Initializers, name: str
    ) -> None:
        super().__init__(name=name)
        self.channels, self.basis = widths[-1], basis
        sizes = [2 * widths[0], *widths[1:-1], self.channels * basis]
        self.entry = dense(sizes[0], sizes[1], initializers, f"{name}_entry")
        self.rest = Stack(sizes[1:], initializers, name)
        self.built = True

    def call(self, q: tf.Tensor, first: tf.Tensor, second: tf.Tensor, e: tf.Tensor) -> tf.Tensor:
        # Two products for each atom, in place of one for each of its many pairs.
        of_first, of_second = tf.split(self.entry.kernel, 2)
        x = tf.gather(q @ of_first + self.entry.bias, first) + tf.gather(q @ of_second, second)
        x = self.rest(tf.tanh(x))
        x = tf.reshape(x, (-1, self.channels, self.basis))
        return tf.reduce_sum(x * e[:, None, :], axis=2)
