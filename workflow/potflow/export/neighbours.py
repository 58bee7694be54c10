"""Neighbour lists in TensorFlow's operations, in time and memory that follow the pairs found.

Atoms are wrapped into the cell and surrounded by their images. All are sorted into cubes one
cutoff wide, and each atom looks into the 27 cubes around it. Only cubes with atoms take room.
"""

from itertools import product
from typing import NamedTuple

import tensorflow as tf

from potflow.export.checks import required
from potflow.io.limits import MAX_NEIGHBOURS

# Cubes that are this many apart share a key. The distance then tells them apart.
_PERIOD = 1 << 20
_AROUND = list(product((-1, 0, 1), repeat=3))
_MOST_IMAGES = 1e6
# 27 cubes hold about 6.5 times the atoms of the sphere within them.
_MOST_CANDIDATES = 7 * MAX_NEIGHBOURS


class Pairs(NamedTuple):
    """The vector of a pair is r_second − r_first + shifts · cell. All are int64."""

    first: tf.Tensor  # (pairs,)
    second: tf.Tensor  # (pairs,)
    shifts: tf.Tensor  # (pairs, 3)

    def where(self, kept: tf.Tensor) -> "Pairs":
        rows = tf.where(kept)[:, 0]
        return Pairs(*(tf.gather(column, rows) for column in self))

    def forward(self) -> "Pairs":
        """One of the two directions of each pair."""
        order = tf.reduce_sum(tf.sign(self.shifts) * tf.constant([4, 2, 1], tf.int64), axis=1)
        return self.where((self.first < self.second) | (self.first == self.second) & (order > 0))

    def vectors(self, positions: tf.Tensor, cell: tf.Tensor) -> tf.Tensor:
        within = tf.gather(positions, self.second) - tf.gather(positions, self.first)
        return within + tf.cast(self.shifts, tf.float64) @ cell


def nearby_pairs(positions: tf.Tensor, cell: tf.Tensor, pbc: tf.Tensor, cutoff: float) -> Pairs:
    """Every pair within the cutoff once, among some that are farther apart."""
    duals = _duals(cell, pbc)
    fractions = tf.matmul(positions, duals, transpose_b=True)
    wraps = tf.floor(fractions)
    owners, shifts = _images(fractions - wraps, cutoff * tf.norm(duals, axis=1), pbc)
    wrapped = positions - wraps @ cell
    places = tf.gather(wrapped, owners) + tf.cast(shifts, tf.float64) @ cell

    keys = _keys(_cubes(places, cutoff))
    order = tf.argsort(keys)
    keys = tf.gather(keys, order)
    wanted = _keys(_cubes(wrapped, cutoff)[:, None] + tf.constant(_AROUND, tf.int64))
    starts, stops = (
        tf.searchsorted(keys, tf.reshape(wanted, [-1]), side, tf.int64)
        for side in ("left", "right")
    )
    candidates = tf.reduce_sum(tf.reshape(stops - starts, [-1, len(_AROUND)]), axis=1)
    with required(
        candidates <= _MOST_CANDIDATES,
        f"an atom has thousands of neighbours within {cutoff:g} angstrom. Check units and cell.",
    ):
        found = tf.ragged.range(starts, stops)
    first, images = found.value_rowids() // len(_AROUND), tf.gather(order, found.values)
    # Back from the wrapped atoms to those given.
    wraps = tf.cast(wraps, tf.int64)
    shifts = tf.gather(shifts - tf.gather(wraps, owners), images) + tf.gather(wraps, first)
    return Pairs(first, tf.gather(owners, images), shifts).forward()


def _duals(cell: tf.Tensor, pbc: tf.Tensor) -> tf.Tensor:
    """Rows that take a position to its fractions of the periodic vectors; zero for the others."""
    periodic = tf.cast(pbc, tf.float64)
    vectors = cell * periodic[:, None]
    metric = tf.matmul(vectors, vectors, transpose_b=True) + tf.linalg.diag(1 - periodic)
    with required(
        tf.linalg.det(metric) > 1e-12 * tf.reduce_prod(tf.linalg.diag_part(metric)),
        "a periodic direction has no cell vector of its own. Give it one, or make its pbc false.",
    ):
        return tf.linalg.solve(metric, vectors)


def _images(
    fractions: tf.Tensor, margins: tf.Tensor, pbc: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The atom and the shift of all that lies in the cell, or within `margins` of it."""
    with required(
        tf.reduce_prod(1 + 2 * margins) <= _MOST_IMAGES,
        "the cell is too thin or too skewed. Reduce it, or check its unit.",
    ):
        owners = tf.range(tf.shape(fractions, tf.int64)[0])
    periodic = tf.cast(pbc, tf.int64)
    lowest = tf.cast(tf.math.ceil(-margins - fractions), tf.int64) * periodic
    highest = tf.cast(tf.floor(1 + margins - fractions), tf.int64) * periodic
    shifts: list[tf.Tensor] = []
    for axis in range(3):
        steps = tf.ragged.range(
            tf.gather(lowest[:, axis], owners), tf.gather(highest[:, axis], owners) + 1
        )
        rows = steps.value_rowids()
        owners = tf.gather(owners, rows)
        shifts = [*(tf.gather(earlier, rows) for earlier in shifts), steps.values]
    return owners, tf.stack(shifts, axis=1)


def _cubes(places: tf.Tensor, cutoff: float) -> tf.Tensor:
    return tf.cast(tf.floor(places / cutoff), tf.int64)


def _keys(cubes: tf.Tensor) -> tf.Tensor:
    strides = tf.constant([_PERIOD**2, _PERIOD, 1], tf.int64)
    return tf.reduce_sum(cubes % _PERIOD * strides, axis=-1)
