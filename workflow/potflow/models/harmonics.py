"""Real spherical harmonics up to l = 2, and products of functions that are expanded in them."""

import math
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf

# The l of each of the nine components.
ORDERS = (0, 1, 1, 1, 2, 2, 2, 2, 2)


def harmonics(x: Any, y: Any, z: Any) -> list[Any]:
    """Of unit vectors, as arrays or tensors. The square of each has a mean of 1 over the sphere."""
    root3, root5, root15 = map(math.sqrt, (3, 5, 15))
    return [
        0 * x + 1,
        *(root3 * axis for axis in (x, y, z)),
        *(root15 * both for both in (x * y, y * z, x * z, (x * x - y * y) / 2)),
        root5 * (z * z - (x * x + y * y) / 2),
    ]


def _lebedev_grid() -> tuple[np.ndarray, np.ndarray]:
    """A cube's faces, edges and corners. Their weighted mean is the sphere's, up to degree 7."""
    points = np.array([point for point in product((-1, 0, 1), repeat=3) if any(point)])
    axes = np.count_nonzero(points, axis=1)
    return points / np.sqrt(axes)[:, None], np.array([1 / 21, 4 / 105, 9 / 280])[axes - 1]


_POINTS, _WEIGHTS = _lebedev_grid()
_TO_GRID = np.stack(harmonics(*_POINTS.T), axis=1)
_FROM_GRID = (_TO_GRID * _WEIGHTS[:, None]).T
_OF_ORDER = np.eye(max(ORDERS) + 1)[:, ORDERS]
_SUMS = _OF_ORDER / np.sqrt(_OF_ORDER.sum(axis=1, keepdims=True))


def sphere_product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """For two (9, atoms, channels), the components up to l = 2 of their product on the sphere.

    Three factors of degree 2 are within the grid's degree, so the result turns exactly as they do.
    """
    return _mixed(_FROM_GRID, _mixed(_TO_GRID, left) * _mixed(_TO_GRID, right))


def overlaps(left: tf.Tensor, right: tf.Tensor) -> list[tf.Tensor]:
    """For each l, the (atoms, channels) invariants Σ_m left · right / √(2l + 1)."""
    return list(tf.unstack(_mixed(_SUMS, left * right)))


def _mixed(matrix: np.ndarray, tensor: tf.Tensor) -> tf.Tensor:
    flat = tf.constant(matrix, tensor.dtype) @ tf.reshape(tensor, (matrix.shape[1], -1))
    return tf.reshape(flat, (len(matrix), -1, tensor.shape[-1]))
