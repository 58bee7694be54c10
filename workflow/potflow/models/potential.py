"""A network with all that it needs to give energies in eV."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from potflow.config import Model
from potflow.data.batches import Batch
from potflow.data.dress import Dress
from potflow.data.layouts import TABLE, layout_of
from potflow.data.shuffle import scramble
from potflow.models.folder import (
    Description,
    read_description,
    read_weights,
    warn_if_code_changed,
    write_model,
)
from potflow.models.network import Graph, Initializers, build_network, joined_vectors, named_weights
from potflow.models.precision import float_type, full_precision
from potflow.models.repulsion import repulsion
from potflow.models.table import table_of

Weights = dict[str, Any]

_VOIGT = [(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]


class Prediction(NamedTuple):
    """For a padded batch, in eV and Å. Energies are float64, and less the dress."""

    energies: Any  # (structures,)
    atom_energies: Any  # (atoms,)
    forces: Any = None  # (atoms, 3)
    virials: Any = None  # (structures, 6): −∂E/∂strain, in Voigt order


class _Glorot(keras.initializers.GlorotUniform):
    """Draws in float32 for any type, so that a seed gives one start at every precision."""

    def __call__(self, shape: tuple[int, ...], dtype: str | None = None) -> tf.Tensor:
        return tf.cast(super().__call__(shape, "float32"), dtype or "float32")


def _initializers(seed: int) -> Initializers:
    for layer in count():
        own_seed = scramble(np.array([layer], dtype=np.uint64), seed)[0]
        yield _Glorot(int(own_seed) % 2**31)


class Potential:
    """E = energy_scale · Σ_i network_i + Σ_i dress(Z_i). It knows the elements of its dress."""

    def __init__(
        self,
        settings: Model,
        dress: Dress,
        energy_scale: float,
        seed: int = 0,
        precision: str = "float32",
    ) -> None:
        self.settings, self.dress, self.energy_scale = settings, dress, energy_scale
        self.precision, self.dtype = precision, float_type(precision)
        self.layout = layout_of(settings.name)
        elements = tuple(dress.elements)
        self.network = build_network(settings, elements, lambda: _initializers(seed), precision)

    @property
    def variables(self) -> list[keras.Variable]:
        return list(self.network.trainable_variables)

    @property
    def parameter_count(self) -> int:
        return int(self.network.count_params())

    def predict(self, batch: Batch, derivatives: bool = False) -> Prediction:
        """Energies and, with `derivatives`, forces and virials."""
        structures = tf.shape(batch.weights)[0]

        def per_structure(values: tf.Tensor, owners: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(values, owners, structures + 1)[:-1]

        vectors = tf.convert_to_tensor(batch.vectors)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(vectors)
            outputs = self._outputs(batch, vectors)
        atom_energies = self.energy_scale * tf.cast(outputs, tf.float64)
        energies = per_structure(atom_energies, batch.owners)
        if not derivatives:
            return Prediction(energies, atom_energies)

        # The energy depends on positions and cell only through the pair vectors.
        slopes = self.energy_scale * tf.convert_to_tensor(tape.gradient(outputs, vectors))
        atoms = tf.shape(batch.species)[0]
        forces = tf.math.unsorted_segment_sum(slopes, batch.first, atoms)
        forces -= tf.math.unsorted_segment_sum(slopes, batch.second, atoms)
        d, g = tf.unstack(vectors, axis=1), tf.unstack(slopes, axis=1)
        of_pairs = tf.stack([-(d[a] * g[b] + d[b] * g[a]) / 2 for a, b in _VOIGT], axis=1)
        # In float64, as a large cell sums a million terms that mostly cancel.
        virials = per_structure(tf.cast(of_pairs, tf.float64), tf.gather(batch.owners, batch.first))
        return Prediction(energies, atom_energies, forces, tf.cast(virials, self.dtype))

    def _outputs(self, batch: Batch, vectors: tf.Tensor) -> tf.Tensor:
        # With a dress of isolated atoms, a lone atom of each element joins the graph. Taking off
        # its output gives an atom without neighbours just the energy of its dress.
        lone = len(self.dress.elements) if self.dress.origin == "isolated_atoms" else 0
        graph = Graph(
            species=tf.concat([batch.species, tf.range(lone)], axis=0),
            first=tf.concat([batch.first, batch.second], axis=0),
            second=tf.concat([batch.second, batch.first], axis=0),
            vectors=joined_vectors(vectors, -vectors),
        )
        if self.layout is TABLE:
            slots = tf.reshape(batch.slots, (tf.size(batch.species), -1))
            outputs = self.network(table_of(graph, slots, self.settings.cutoff))
        else:
            outputs = self.network(graph)
        if self.settings.repulsion:
            core = repulsion(graph, self.dress.elements, self.settings.cutoff)
            outputs += core / self.energy_scale
        if not lone:
            return outputs
        binding = outputs[:-lone] - tf.gather(outputs[-lone:], batch.species)
        # Equal rows of a matrix product can differ in their last bit, so that zero is set as well.
        near = tf.cast(tf.norm(graph.vectors, axis=1) < self.settings.cutoff, tf.float32)
        neighbours = tf.math.unsorted_segment_sum(near, graph.first, tf.shape(binding)[0])
        return tf.where(neighbours > 0, binding, tf.zeros_like(binding))

    def get_weights(self) -> Weights:
        return {name: variable.numpy() for name, variable in named_weights(self.network).items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        for name, variable in named_weights(self.network).items():
            variable.assign(weights[name])

    def copy(self, precision: str | None = None) -> Self:
        precision = precision or self.precision
        twin = type(self)(self.settings, self.dress, self.energy_scale, precision=precision)
        twin.set_weights(self.get_weights())
        return twin

    def save(self, folder: Path) -> None:
        precision = full_precision(self.precision)
        description = Description(self.settings, self.dress, self.energy_scale, precision)
        write_model(folder, description, self.get_weights())

    @classmethod
    def load(cls, folder: Path) -> Self:
        settings, dress, energy_scale, precision = read_description(folder)
        potential = cls(settings, dress, energy_scale, precision=precision)
        warn_if_code_changed(folder, potential.settings.name)
        shapes = {name: tuple(v.shape) for name, v in named_weights(potential.network).items()}
        potential.set_weights(read_weights(folder, shapes))
        return potential
