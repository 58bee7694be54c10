"""Refusals that live in the exported graph."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf


@contextmanager
def required(condition: tf.Tensor, *message: str | tf.Tensor) -> Iterator[None]:
    """Unless all of `condition` holds, raise InvalidArgumentError before the block runs."""
    check = tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=list(message), summarize=20)
    with tf.control_dependencies([check]):
        yield
