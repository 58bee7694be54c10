"""Facet, the recommended network. docs/networks.md has its equations.

Pairs carry only scalars, and atoms carry tensors up to l = 2, as (9, atoms, channels). Every
exchange between the two is a matrix product with an atom's row of the table.
"""

import math
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from potflow.config import Model
from potflow.models.harmonics import ORDERS, harmonics, overlaps, sphere_product
from potflow.models.layers import dense
from potflow.models.network import Initializers, Network
from potflow.models.table import Table

# A neighbour sends so many channels whole, and each arrives under so many weights.
SENT_CHANNELS, HEADS = 8, 4
FIRST_CENTRE = 0.7  # Å
GAUSSIAN_WIDTH = 1.3  # in spacings


class Surroundings(NamedTuple):
    """What all blocks need of the geometry. A place is one of atoms × width."""

    table: Table
    features: tf.Tensor  # (places, n_basis + 2 elements) the Gaussians, then both ends one-hot
    weights: tf.Tensor  # (atoms, width) the envelope, over the root of its row's sum
    harmonics: tf.Tensor  # (atoms, 9, width)

    def rows(self, of_places: tf.Tensor) -> tf.Tensor:
        """(places, channels) as (atoms, width, channels)."""
        return tf.reshape(of_places, [*tf.unstack(tf.shape(self.weights)), of_places.shape[-1]])


def surroundings(table: Table, kinds: tf.Tensor, settings: Model) -> Surroundings:
    x, y, z = tf.unstack(table.vectors, num=3, axis=2)
    distances = tf.sqrt(x * x + y * y + z * z)
    share = tf.square(tf.minimum(distances / settings.cutoff, 1.0))
    envelope = tf.square(1 - share * share)
    weights = envelope * tf.math.rsqrt(1 + tf.reduce_sum(envelope, axis=1, keepdims=True))
    gaussians = _gaussians(tf.reshape(distances, (-1, 1)), settings)
    own = _in_each_place(kinds, tf.shape(x)[1])
    features = tf.concat([gaussians, own, table.flipped(own)], axis=1)
    directions = tf.stack(harmonics(x / distances, y / distances, z / distances), axis=1)
    return Surroundings(table, features, weights, directions)


def _gaussians(distances: tf.Tensor, settings: Model) -> tf.Tensor:
    """Evenly spaced in log(1 + r), and so finest at the lengths of bonds."""
    first, last = math.log1p(min(FIRST_CENTRE, settings.cutoff / 2)), math.log1p(settings.cutoff)
    centres = np.linspace(first, last, settings.n_basis, dtype=distances.dtype.name)
    width = GAUSSIAN_WIDTH * (last - first) / max(settings.n_basis - 1, 1)
    return tf.exp(-tf.square((tf.math.log(1 + distances) - centres) / width))


def _in_each_place(of_atoms: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    atoms, channels = tf.shape(of_atoms)[0], of_atoms.shape[1]
    return tf.reshape(tf.broadcast_to(of_atoms[:, None], (atoms, width, channels)), (-1, channels))


def _silu(x: tf.Tensor) -> tf.Tensor:
    return x * (0.5 + 0.5 * tf.tanh(0.5 * x))


def _linear(
    inputs: int, outputs: int, init: Initializers, name: str, gain: float = 1, bias: bool = False
) -> keras.layers.Dense:
    """Its outputs start at `gain` times the size of its inputs."""
    layer = dense(inputs, outputs, init, name, bias)
    layer.kernel.assign(layer.kernel * (gain * math.sqrt((inputs + outputs) / (2 * inputs))))
    return layer


class Blend(keras.layers.Layer):
    """Mixes the channels of a tensor, with a matrix for each l."""

    def __init__(
        self, inputs: int, outputs: int, init: Initializers, name: str, gain: float = 1
    ) -> None:
        super().__init__(name=name)
        self.orders = [_linear(inputs, outputs, init, f"{name}_{n}", gain) for n in range(3)]
        self.built = True

    def call(self, tensor: tf.Tensor) -> tf.Tensor:
        kernels = [tf.convert_to_tensor(layer.kernel) for layer in self.orders]
        return tensor @ tf.stack([kernels[order] for order in ORDERS])


class Radial(keras.layers.Layer):
    """Linear in the Gaussians and in both elements, which have weights apart, to add more to."""

    def __init__(self, settings: Model, elements: int, init: Initializers, name: str) -> None:
        super().__init__(name=name)
        self.parts = [
            _linear(inputs, settings.channels, init, f"{name}_{part}", 0.7 * math.sqrt(inputs))
            for part, inputs in (("basis", settings.n_basis), ("elements", 2 * elements))
        ]
        self.built = True

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return features @ tf.concat([layer.kernel for layer in self.parts], axis=0)


class Exchange(keras.layers.Layer):
    """From the tensors of a pair's two atoms to the new tensor of the first."""

    def __init__(self, channels: int, init: Initializers, name: str) -> None:
        super().__init__(name=name)
        self.ends = Blend(channels, 2 * channels, init, f"{name}_ends", 0.3)
        self.filter = _linear(channels, channels, init, f"{name}_filter")
        self.sent = Blend(channels, SENT_CHANNELS, init, f"{name}_sent")
        self.heads = _linear(channels, HEADS, init, f"{name}_heads")
        self.built = True

    def call(
        self, around: Surroundings, radial: tf.Tensor, first: tf.Tensor, tensor: tf.Tensor
    ) -> tf.Tensor:
        """`first` holds the pairs' scalars of the first block."""
        flipped, width = around.table.flipped, tf.shape(around.weights)[1]
        ends = self.ends(tensor)
        along = tf.matmul(around.harmonics, tf.transpose(ends, (1, 0, 2)), transpose_a=True)
        own, others = tf.split(tf.reshape(along, (-1, ends.shape[-1])), 2, axis=1)
        pairs = self.filter(first) * _silu(radial + own + flipped(others))
        # Values along a pair cannot tell how its ends are twisted, so some tensors travel whole.
        sent = tf.reshape(tf.transpose(self.sent(tensor), (1, 0, 2)), (-1, 9 * SENT_CHANNELS))
        sent = around.rows(flipped(_in_each_place(sent, width)))
        heads = around.rows(self.heads(pairs)) * around.weights[:, :, None]
        arrived = tf.reshape(
            tf.matmul(heads, sent, transpose_a=True), (-1, HEADS, 9, SENT_CHANNELS)
        )
        arrived = tf.reshape(tf.transpose(arrived, (2, 0, 1, 3)), (9, -1, HEADS * SENT_CHANNELS))
        return tf.concat([_density(around, pairs), arrived], axis=2)


def _density(around: Surroundings, pairs: tf.Tensor) -> tf.Tensor:
    weighted = around.harmonics * around.weights[:, None]
    return tf.transpose(weighted @ around.rows(pairs), (1, 0, 2))


class Block(keras.layers.Layer):
    def __init__(self, settings: Model, elements: int, number: int, init: Initializers) -> None:
        name, channels, hidden = f"block{number}", settings.channels, 2 * settings.channels
        super().__init__(name=name)
        self.last = number + 1 == settings.depth
        self.radial = Radial(settings, elements, init, f"{name}_radial")
        self.exchange = Exchange(channels, init, f"{name}_exchange") if number else None
        received = channels + (HEADS * SENT_CHANNELS if number else 0)
        self.left = Blend(received, channels, init, f"{name}_left")
        self.right = Blend(channels, channels, init, f"{name}_right")
        # Five matrices and not one, as the optimizer's cost grows with the square of a side.
        self.hidden = [
            _linear(channels, hidden, init, f"{name}_hidden_{n}", 1.5 / math.sqrt(5), bias=not n)
            for n in range(5)
        ]
        self.energy = _linear(hidden, 1, init, f"{name}_energy")
        if self.last:
            self.deeper = _linear(hidden, hidden, init, f"{name}_deeper", 1.5)
        else:
            self.product = Blend(channels, channels, init, f"{name}_product", 0.2)
            self.scalars = _linear(hidden, channels, init, f"{name}_scalars")
            self.gates = _linear(hidden, channels, init, f"{name}_gates", 0.3)
        self.built = True

    def call(
        self, received: tf.Tensor, scalars: tf.Tensor, tensor: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        """The atoms' energies, their scalars, and their tensors if another block follows."""
        left = self.left(received) if tensor is None else self.left(received) + tensor
        right = self.right(left)
        if not self.last:
            left += self.product(sphere_product(left, right))
        invariants = tf.concat([scalars, left[0], *overlaps(left, right)], axis=1)
        invariants *= tf.math.rsqrt(1 + tf.reduce_mean(tf.square(invariants), 1, keepdims=True))
        kernel = tf.concat([layer.kernel for layer in self.hidden], axis=0)
        hidden = _silu(invariants @ kernel + self.hidden[0].bias)
        if self.last:
            return self.energy(hidden + _silu(self.deeper(hidden)))[:, 0], scalars, None
        scalars += self.scalars(hidden)
        tensor = left * (1 + self.gates(hidden))
        squares = tf.reduce_mean(tf.reduce_mean(tf.square(tensor), 0), 1, keepdims=True)
        tensor = tensor * tf.math.rsqrt(1 + squares) + tf.pad(
            scalars[None], [[0, 8], [0, 0], [0, 0]]
        )
        return self.energy(hidden)[:, 0], scalars, tensor


class Facet(Network):
    def __init__(self, settings: Model, elements: tuple[int, ...], init: Initializers) -> None:
        super().__init__(settings, elements, init)
        kinds = len(elements)
        self.embedding = _linear(kinds, settings.channels, init, "block0_embedding", kinds**0.5)
        self.blocks = [Block(settings, kinds, number, init) for number in range(settings.depth)]

    def call(self, table: Table) -> tf.Tensor:  # type: ignore[override]
        kinds = tf.one_hot(table.species, len(self.elements), dtype=self.dtype)
        around = surroundings(table, kinds, self.settings)
        first = _silu(self.blocks[0].radial(around.features))
        scalars, tensor, energies = self.embedding(kinds), None, []
        for block in self.blocks:
            if block.exchange is None:
                received = _density(around, first)
            else:
                received = block.exchange(around, block.radial(around.features), first, tensor)
            energy, scalars, tensor = block(received, scalars, tensor=tensor)
            energies.append(energy)
        return tf.add_n(energies)

    def output_weights(self) -> list[keras.Variable]:
        return [block.energy.kernel for block in self.blocks]
