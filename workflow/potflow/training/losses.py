"""The loss on energies, forces and stress, and the sizes that the training data give them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from potflow.config import Training
from potflow.data.batches import Batch, Part
from potflow.data.dress import Dress, fit_dress
from potflow.errors import PotflowError
from potflow.models.potential import Prediction
from potflow.structure import Integers

# Where Huber's loss turns linear, in units of each label's size.
HUBER_WIDTH_OF_ENERGIES_ALONE = 0.2
HUBER_WIDTH = 0.3
# Where the norm's tip is rounded off, likewise.
NORM_WIDTH = 0.02
# What `energy_weight: 1` means beside forces or stress. More made both errors larger.
ENERGY_SHARE = 0.3
_SMALLEST_ENERGY = 1e-4  # eV, for data that the dress fits exactly
_SMALLEST_FORCE = 0.05  # eV/Å, for data that holds only relaxed structures
_STRUCTURES_SAMPLED = 2000


def energy_spread(train: Part) -> float:
    """The size, in eV, of one atom's share of what a fitted dress leaves, if shares are random."""
    labelled = Part(train.cache, train.rows[train.has("energy")])
    if not len(labelled):
        return _SMALLEST_ENERGY
    catalogue = train.cache.catalogue
    residuals = fit_dress(catalogue, labelled.rows).residuals(catalogue)[labelled.rows]
    return max(float(np.sqrt(np.mean(residuals**2 / labelled.atoms))), _SMALLEST_ENERGY)


def force_spread(train: Part) -> float:
    """The root mean square of a force component in eV/Å, from an even sample of the part."""
    rows = _sample(train, "forces")
    samples = (train.cache.read(rows[n : n + 1])["forces"] for n in range(len(rows)))
    squares = sum(float(forces @ forces) for forces in samples)
    return max(float(np.sqrt(squares / (3 * train.cache.atoms[rows].sum()))), _SMALLEST_FORCE)


def virial_spread(train: Part) -> float:
    """The root mean square of a virial component for each atom, in eV, from an even sample."""
    rows = _sample(train, "stress")
    shares = []
    for row in rows[:, None]:
        record = train.cache.read(row)
        volume = np.linalg.det(record["cell"].reshape(3, 3))
        shares.append(volume * record["stress"] / train.cache.atoms[row])
    return max(float(np.sqrt(np.mean(np.square(shares)))), _SMALLEST_FORCE)


def _sample(train: Part, label: str) -> Integers:
    rows = train.rows[train.has(label)]
    return rows[:: -(-len(rows) // _STRUCTURES_SAMPLED)]


@dataclass(frozen=True)
class Loss:
    """A sum over structures, so that it is the same however they are batched.

    A weight of 0 leaves that label out. `size` is an atom's typical share of the energy in eV, and
    stands for a typical force over 1 Å too. `atoms` is the mean size of a training structure.
    """

    size: float
    atoms: float = 1.0
    kind: str = "huber"
    per_atom: bool = False
    energy_weight: float = 1.0
    forces_weight: float = 0.0
    stress_weight: float = 0.0

    @classmethod
    def of(cls, train: Part, training: Training) -> Self:
        energy, forces, stress = (
            getattr(training, f"{label}_weight") * bool(train.has(label).any())
            for label in ("energy", "forces", "stress")
        )
        if not (energy or forces or stress):
            raise PotflowError(
                f"{train.cache.folder}: every label of the training part has a weight of 0. "
                "Raise `energy_weight`, `forces_weight` or `stress_weight`."
            )
        size = (force_spread if forces else energy_spread if energy else virial_spread)(train)
        atoms = float(train.atoms.mean())
        return cls(size, atoms, training.loss, training.per_atom, energy, forces, stress)

    @property
    def needs_derivatives(self) -> bool:
        return bool(self.forces_weight or self.stress_weight)

    def applies_to(self, part: Part) -> bool:
        """Whether any of its structures has a label that counts."""
        labels = ("energy", "forces", "stress")
        return any(getattr(self, f"{label}_weight") and part.has(label).any() for label in labels)

    def output_scale(self, train: Part, dress: Dress) -> float:
        """The unit of the network's output. A dress that was not fitted leaves it more to give."""
        shares = dress.residuals(train.cache.catalogue)[train.rows] / train.atoms
        shares = shares[np.isfinite(shares)]
        return max(self.size, abs(float(shares.mean())) if len(shares) else 0.0)

    def total(self, predicted: Prediction, batch: Batch) -> tf.Tensor:
        """The sum of the losses of the batch's structures, each times its weight."""
        structures, dtype = tf.shape(batch.weights)[0], batch.weights.dtype
        counts = tf.math.unsorted_segment_sum(
            tf.ones_like(batch.owners, dtype), batch.owners, structures + 1
        )
        atoms = tf.maximum(counts[:-1], 1.0)
        terms = []
        if self.energy_weight:
            # Beside forces, an error is spread over the atoms as random shares would be.
            size = self.size * (np.sqrt(self.atoms) if self.needs_derivatives else 1.0)
            sizes = float(size) * (atoms / self.atoms if self.per_atom else 1.0)
            energies = tf.cast(predicted.energies, dtype)
            weight = self.energy_weight * (ENERGY_SHARE if self.needs_derivatives else 1.0)
            terms.append(weight * self._summed(energies, batch.energies, sizes, batch.weights))
        if self.forces_weight:
            of_atoms = tf.gather(tf.pad(batch.weights, [[0, 1]]), batch.owners)[:, None]
            summed = self._summed(predicted.forces, batch.forces, self.size, of_atoms, vectors=True)
            terms.append(self.forces_weight * summed / (3 * self.atoms))
        if self.stress_weight:
            # The virial per atom: unlike the stress, it does not shrink with a slab's vacuum.
            sizes = self.size * atoms[:, None]
            summed = self._summed(predicted.virials, batch.virials, sizes, batch.weights[:, None])
            terms.append(self.stress_weight * summed / 6)
        return tf.add_n(terms)

    def _summed(
        self,
        predicted: tf.Tensor,
        labels: tf.Tensor,
        sizes: tf.Tensor,
        weights: tf.Tensor,
        vectors: bool = False,
    ) -> tf.Tensor:
        # A NaN label must not be used at all: its product with 0 would spoil the gradient.
        known, zero = ~tf.math.is_nan(labels), tf.zeros([], labels.dtype)
        errors = tf.where(known, predicted - tf.where(known, labels, zero), zero) / sizes
        if self.kind == "squared":
            return tf.reduce_sum(weights * tf.square(errors))
        if self.kind == "norm":
            squares, count = tf.square(errors), 1
            if vectors:
                squares, count = tf.reduce_mean(squares, axis=1, keepdims=True), 3
            # √(x² + w²) − w, in a form that is exactly 0 for padding.
            lengths = squares / (tf.sqrt(squares + NORM_WIDTH**2) + NORM_WIDTH)
            return count * tf.reduce_sum(weights * lengths)
        errors = tf.abs(errors)
        if self.kind == "absolute":
            return tf.reduce_sum(weights * errors)
        width = HUBER_WIDTH if self.needs_derivatives else HUBER_WIDTH_OF_ENERGIES_ALONE
        near = tf.square(errors) / (2 * width)
        return tf.reduce_sum(weights * tf.where(errors < width, near, errors - width / 2))
