"""Which floats a network holds and computes with."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_HALVES = {"mixed_bfloat16": tf.bfloat16, "mixed_float16": tf.float16}


def float_type(precision: str) -> type[np.floating[Any]]:
    """The type of a batch's floats, of the weights and of the loss."""
    return np.float64 if precision == "float64" else np.float32


def full_precision(precision: str) -> str:
    """That of a saved model. Half floats serve training only, as they make the energy rough."""
    return np.dtype(float_type(precision)).name


@contextmanager
def layers_in(precision: str) -> Iterator[None]:
    """Layers that are made inside hold these floats, whatever policy a notebook has set."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(full_precision(precision))
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def halve_products(network: keras.layers.Layer, precision: str) -> int:
    """Under mixed precision, let the Dense layers multiply in half floats. Returns how many do.

    Keras' own mixed policy hands half floats on, so the sums over neighbours and the gradients of
    gathers would be in them too, and a network would need a cast wherever they meet geometry.
    """
    if precision not in _HALVES:
        return 0
    # A layer with one output is cheap, and would round an atom's energy itself.
    layers = [x for x in network._flatten_layers() if type(x) is keras.layers.Dense and x.units > 1]
    for layer in layers:
        layer.call = partial(_dense_in_halves, layer, _HALVES[precision])
    return len(layers)


def _dense_in_halves(
    layer: keras.layers.Dense, half: tf.DType, inputs: tf.Tensor, training: bool | None = None
) -> tf.Tensor:
    kernel = tf.convert_to_tensor(layer.kernel)
    outputs = _product(tf.reshape(inputs, (-1, kernel.shape[0])), kernel, half)
    outputs = tf.reshape(outputs, [*tf.unstack(tf.shape(inputs))[:-1], layer.units])
    return layer.activation(outputs + layer.bias if layer.use_bias else outputs)


def _product(left: tf.Tensor, right: tf.Tensor, half: tf.DType) -> tf.Tensor:
    """Takes and gives float32, as do its derivatives of every order.

    Through plain casts, TensorFlow would add up the gradient of a gather in half floats.
    """

    @tf.custom_gradient
    def product(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def gradient(given: tf.Tensor | tf.IndexedSlices) -> tuple[tf.Tensor, tf.Tensor]:
            dense = tf.convert_to_tensor(given)
            return _product(dense, tf.transpose(b), half), _product(tf.transpose(a), dense, half)

        return tf.cast(tf.cast(a, half) @ tf.cast(b, half), tf.float32), gradient

    return product(left, right)


@contextmanager
def without_tf32() -> Iterator[None]:
    """TF32 is one switch for the process, which a trainer or another library may have turned on."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)
