"""What is minimised: potflow's loss or the user's own, and a penalty on the weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from potflow.data.batches import Batch
from potflow.errors import PotflowError
from potflow.models.potential import Prediction
from potflow.training.losses import Loss


class Target(NamedTuple):
    """A padded batch's labels, in eV and Å. One that is missing equals its prediction."""

    energies: tf.Tensor  # (structures,) less the dress
    forces: tf.Tensor  # (atoms, 3)
    virials: tf.Tensor  # (structures, 6)
    atoms: tf.Tensor  # (structures,) how many each has, as a float
    species: tf.Tensor  # (atoms,) places in the model's list of elements
    owners: tf.Tensor  # (atoms,) the structure of each atom

    def per_structure(self, values: tf.Tensor) -> tf.Tensor:
        """(structures,): the sum of `values`, (atoms, ...), over each structure's atoms."""
        of_atoms = tf.reduce_sum(values, axis=list(range(1, len(values.shape))))
        return tf.math.unsorted_segment_sum(of_atoms, self.owners, tf.size(self.atoms) + 1)[:-1]


LossFn = Callable[[Prediction, Target], Any]
PenaltyFn = Callable[[dict[str, tf.Tensor]], Any]


@dataclass(frozen=True)
class OwnLoss:
    """The user gives a loss for each structure. So padding, weights and devices stay out of it."""

    function: LossFn
    # XLA leaves out what the function does not use.
    needs_derivatives = True

    def total(self, predicted: Prediction, batch: Batch) -> tf.Tensor:
        return tf.add_n(list(self.terms(predicted, batch).values()))

    def terms(self, predicted: Prediction, batch: Batch) -> dict[str, tf.Tensor]:
        """Each term's weighted sum over the structures. A loss in one piece has the name ''."""
        weights = tf.convert_to_tensor(batch.weights)
        given = self.function(*_masked(predicted, batch))
        terms = {}
        for name, values in (given if isinstance(given, Mapping) else {"": given}).items():
            if not (tf.is_tensor(values) and _is_like(values, weights)):
                found = f"shape {values.shape}" if tf.is_tensor(values) else type(values).__name__
                raise PotflowError(
                    f"`loss_fn` must return a tensor with one loss for each structure, or a dict "
                    f"of these, but gives {found}. Take no mean over the batch, and sum over atoms "
                    "with `target.per_structure`."
                )
            weighted = weights * tf.cast(values, weights.dtype)
            terms[name] = tf.reduce_sum(tf.where(weights > 0, weighted, tf.zeros_like(weighted)))
        return terms


Objective = Loss | OwnLoss


def _is_like(values: tf.Tensor, weights: tf.Tensor) -> bool:
    return values.shape.rank == 1 and bool(values.shape.is_compatible_with(weights.shape))


def _masked(predicted: Prediction, batch: Batch) -> tuple[Prediction, Target]:
    """Where a label is missing, no error shows and no gradient flows, not even a NaN."""
    dtype = tf.as_dtype(batch.weights.dtype)
    values, labels = {}, {}
    for name in ("energies", "forces", "virials"):
        value, label = tf.cast(getattr(predicted, name), dtype), getattr(batch, name)
        missing = tf.math.is_nan(label)
        values[name] = tf.where(missing, tf.stop_gradient(value), value)
        labels[name] = tf.where(missing, tf.stop_gradient(value), label)
    species, owners = tf.convert_to_tensor(batch.species), tf.convert_to_tensor(batch.owners)
    room = tf.size(batch.weights) + 1
    counts = tf.math.unsorted_segment_sum(tf.ones_like(owners, dtype), owners, room)[:-1]
    target = Target(**labels, atoms=tf.maximum(counts, 1), species=species, owners=owners)
    return Prediction(**values, atom_energies=tf.cast(predicted.atom_energies, dtype)), target


def penalty_of(function: PenaltyFn, weights: Mapping[str, Any]) -> tf.Tensor:
    penalty = function({name: tf.convert_to_tensor(own) for name, own in weights.items()})
    if not (tf.is_tensor(penalty) and penalty.shape.rank == 0):
        raise PotflowError(
            "`penalty_fn` must return one number, as a tensor. Compute it with TensorFlow, and sum "
            "over the weights."
        )
    return penalty
