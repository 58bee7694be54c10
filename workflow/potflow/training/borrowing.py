"""Lets a compiled program read a variable of another device, as a user's loss may."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def with_local_variables(program: Any, device: str) -> Callable[..., tf.Tensor]:
    """XLA refuses such a variable, so the program gets a copy that is renewed before each call."""
    with tf.device(device):
        concrete, here = program.get_concrete_function(), tf.constant(0.0).device
        foreign = [variable for variable in concrete.variables if variable.device != here]
        if not foreign:
            return program
        copies = [tf.Variable(variable.read_value(), trainable=False) for variable in foreign]
    handles = {id(own.handle): copy.handle for own, copy in zip(foreign, copies, strict=True)}
    concrete.set_external_captures([handles.get(id(own), own) for own in concrete.captured_inputs])

    def renewed(*arguments: Any) -> tf.Tensor:
        for variable, copy in zip(foreign, copies, strict=True):
            copy.assign(variable)
        return concrete(*arguments)

    return renewed
