"""Functions of a pair's length that fall smoothly to zero at the cutoff."""

import math

import numpy as np
import tensorflow as tf

from potflow.config import Model


def envelope(distances: tf.Tensor, settings: Model) -> tf.Tensor:
    """Falls from 1 to 0 at the cutoff, with no slope there, and stays 0."""
    share = distances / settings.cutoff
    if settings.cutoff_function == "f1":
        inside = (tf.cos(math.pi * share) + 1) / 2
    else:
        root = tf.tanh(1 - share) / math.tanh(1)
        inside = root * root * root
    return tf.where(share < 1, inside, tf.zeros_like(inside))


def radial_basis(distances: tf.Tensor, settings: Model) -> tf.Tensor:
    """(pairs, n_basis): powers of the envelope, or evenly spaced Gaussians under it."""
    fading = envelope(distances, settings)
    if settings.basis == "gaussian":
        centres = np.linspace(0, settings.cutoff, settings.n_basis, dtype=fading.dtype.name)
        return fading[:, None] * tf.exp(-settings.gamma * tf.square(distances[:, None] - centres))
    powers = [fading]
    for _ in range(settings.n_basis - 1):
        powers.append(powers[-1] * fading)
    return tf.stack(powers, axis=1)
