"""A network with all that it needs to give energies in eV."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from potflow.config import Model
from potflow.data.batches import Batch
from potflow.data.dress import Dress
from potflow.data.shuffle import scramble
from potflow.models.folder import Description, read_description, read_weights, write_model
from potflow.models.layers import Graph, Initializers
from potflow.models.pinet import PiNet

NETWORKS = {"pinet": PiNet}

Weights = dict[str, Any]


def _initializers(seed: int) -> Initializers:
    for layer in count():
        own_seed = scramble(np.array([layer], dtype=np.uint64), seed)[0]
        yield keras.initializers.GlorotUniform(int(own_seed) % 2**31)


class Potential:
    """E = energy_scale · Σ_i network_i + Σ_i dress(Z_i). It knows the elements of its dress."""

    def __init__(self, settings: Model, dress: Dress, energy_scale: float, seed: int = 0) -> None:
        self.settings, self.dress, self.energy_scale = settings, dress, energy_scale
        self.network = NETWORKS[settings.name](settings, len(dress.elements), _initializers(seed))

    @property
    def variables(self) -> list[keras.Variable]:
        return list(self.network.trainable_variables)

    @property
    def parameter_count(self) -> int:
        return int(self.network.count_params())

    def residual_energies(self, batch: Batch) -> tf.Tensor:
        """(structures,) float64: each energy less its dress, in eV."""
        graph = Graph(
            species=batch.species,
            first=tf.concat([batch.first, batch.second], axis=0),
            second=tf.concat([batch.second, batch.first], axis=0),
            vectors=tf.concat([batch.vectors, -batch.vectors], axis=0),
        )
        per_atom = tf.cast(self.network(graph), tf.float64)
        with_padding = tf.shape(batch.weights)[0] + 1
        sums = tf.math.unsorted_segment_sum(per_atom, batch.owners, with_padding)
        return self.energy_scale * sums[:-1]

    def _named_variables(self) -> dict[str, keras.Variable]:
        return {"/".join(v.path.split("/")[-2:]): v for v in self.variables}

    def get_weights(self) -> Weights:
        return {name: variable.numpy() for name, variable in self._named_variables().items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        for name, variable in self._named_variables().items():
            variable.assign(weights[name])

    def copy(self) -> Self:
        twin = type(self)(self.settings, self.dress, self.energy_scale)
        twin.set_weights(self.get_weights())
        return twin

    def save(self, folder: Path) -> None:
        description = Description(self.settings, self.dress, self.energy_scale)
        write_model(folder, description, self.get_weights())

    @classmethod
    def load(cls, folder: Path) -> Self:
        potential = cls(*read_description(folder))
        shapes = {name: tuple(v.shape) for name, v in potential._named_variables().items()}
        potential.set_weights(read_weights(folder, shapes))
        return potential
