"""Atoms with their neighbours as a table, and the exchange between a pair's two ends."""

from typing import Any, NamedTuple

import tensorflow as tf

from potflow.models.network import Graph, joined_vectors


class Table(NamedTuple):
    """A row for each atom. An empty place lies beyond the cutoff, and is its own reverse."""

    species: tf.Tensor  # (atoms,) places in the model's list of elements
    vectors: tf.Tensor  # (atoms, width, 3) to each neighbour, in Å
    reverse: tf.Tensor  # (atoms × width,) the place at which the neighbour lists this atom

    def flipped(self, values: tf.Tensor) -> tf.Tensor:
        """For (atoms × width, channels), what each place's reverse holds.

        A flip is its own inverse, and so its own gradient. TensorFlow's would be a slow scatter.
        """

        @tf.custom_gradient
        def flip(given: tf.Tensor) -> tuple[tf.Tensor, Any]:
            return tf.gather(given, self.reverse), self.flipped

        return flip(tf.convert_to_tensor(values))


def table_of(graph: Graph, slots: tf.Tensor, cutoff: float) -> Table:
    """`slots` is (atoms, width), and counts the graph's pairs. Atoms past its rows have none."""
    atoms, pairs = tf.size(graph.species), tf.size(graph.first)
    slots = tf.pad(slots, [[0, atoms - tf.shape(slots)[0]], [0, 0]], constant_values=pairs)
    far = tf.constant([3 * [cutoff]], graph.vectors.dtype)
    vectors = tf.gather(joined_vectors(graph.vectors, far), slots)
    slots = tf.reshape(slots, [-1])
    places = tf.range(tf.size(slots))
    place_of_pair = tf.math.unsorted_segment_max(places, slots, pairs + 1)
    reverse = tf.gather(place_of_pair, (slots + pairs // 2) % pairs)
    return Table(graph.species, vectors, tf.where(slots < pairs, reverse, places))
