"""What every network is given, and what it must give."""

from collections.abc import Iterator
from typing import NamedTuple

import keras
import tensorflow as tf

from potflow.config import Model

Initializers = Iterator[keras.initializers.Initializer]


class Graph(NamedTuple):
    """Atoms and their ordered pairs. The second half of the pairs reverses the first.

    Some pairs are at or beyond the cutoff, and these must add nothing.
    """

    species: tf.Tensor  # (atoms,) places in the model's list of elements
    first: tf.Tensor  # (pairs,)
    second: tf.Tensor  # (pairs,)
    vectors: tf.Tensor  # (pairs, 3) from first to second, in Å


class Network(keras.layers.Layer):
    """Gives each atom's energy, in units of the potential's energy scale.

    A subclass makes all its weights in `__init__`, each in a layer with a name of its own, and
    takes a seeded initializer for each from `initializers`.
    """

    def __init__(self, settings: Model, elements: int, initializers: Initializers) -> None:
        super().__init__(name="network")
        self.settings, self.elements = settings, elements
        self.built = True

    def call(self, graph: Graph) -> tf.Tensor:
        """(atoms,) energies."""
        raise NotImplementedError

    def output_weights(self) -> list[keras.Variable]:
        """Those that the energy is proportional to. Training starts with them small."""
        return []
