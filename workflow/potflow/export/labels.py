"""From atoms and their pairs to the outputs of an exported model, in TensorFlow's operations."""

from collections.abc import Sequence

import tensorflow as tf

from potflow.data.batches import Batch
from potflow.data.layouts import TABLE
from potflow.export.checks import required
from potflow.export.neighbours import Pairs
from potflow.models.potential import Potential

Outputs = dict[str, tf.Tensor]

# As the calculator has them, in Å and Å³.
_SAME_PLACE = 1e-6
_NO_VOLUME = 1e-6


def labels_of(
    potentials: Sequence[Potential],
    numbers: tf.Tensor,
    positions: tf.Tensor,
    cell: tf.Tensor,
    pbc: tf.Tensor,
    pairs: Pairs,
) -> Outputs:
    """`pairs` has each pair once, and may reach beyond the cutoff."""
    vectors = pairs.vectors(positions, cell)
    lengths = tf.norm(vectors, axis=1)
    with required(lengths >= _SAME_PLACE, "two atoms are in one place. Remove one."):
        votes = []
        for potential in potentials:
            near = lengths < potential.settings.cutoff
            own = tf.gather(vectors, tf.where(near)[:, 0])
            votes.append(_vote(potential, numbers, pairs.where(near), own))
    stacked = {name: tf.stack([vote[name] for vote in votes]) for name in votes[0]}
    outputs = {name: tf.reduce_mean(values, axis=0) for name, values in stacked.items()}
    if len(votes) > 1:
        for name in ("energy", "forces"):
            outputs[f"{name}_std"] = tf.math.reduce_std(stacked[name], axis=0)
    volume = tf.abs(tf.linalg.det(cell))
    has_stress = tf.reduce_any(pbc) & (volume > _NO_VOLUME)
    outputs["stress"] = -outputs["virial"] / tf.where(has_stress, volume, float("nan"))
    finite = tf.math.is_finite(outputs["energy"]) & tf.math.is_finite(outputs["forces"])
    with required(finite, "the prediction is not finite. Check the atoms."):
        return {name: tf.identity(value) for name, value in outputs.items()}


def _vote(potential: Potential, numbers: tf.Tensor, pairs: Pairs, vectors: tf.Tensor) -> Outputs:
    dress, floats = potential.dress, tf.as_dtype(potential.dtype)
    matches = numbers[:, None] == tf.constant(dress.elements, tf.int64)
    species = tf.argmax(matches, axis=1, output_type=tf.int32)
    atoms = tf.size(species)

    def padded(values: tf.Tensor, last: object, dtype: tf.DType = tf.int32) -> tf.Tensor:
        return tf.concat([tf.cast(values, dtype), tf.convert_to_tensor([last], dtype)], axis=0)

    # One atom and one pair of padding, as in training, so that no network meets an empty array.
    batch = Batch(
        species=padded(species, 0),
        owners=padded(tf.zeros_like(species), 1),
        first=padded(pairs.first, atoms),
        second=padded(pairs.second, atoms),
        vectors=padded(vectors, 3 * [potential.settings.cutoff], floats),
        slots=_slots(pairs, atoms) if potential.layout is TABLE else None,
        weights=tf.ones([1], floats),
        energies=None,
        forces=None,
        virials=None,
    )
    predicted = potential.predict(batch, derivatives=True)
    dresses = tf.gather(tf.constant(dress.energies, tf.float64), species)
    energies = dresses + predicted.atom_energies[:-1]
    return {
        "energy": tf.reduce_sum(dresses) + predicted.energies[0],
        "energies": energies,
        "forces": tf.cast(predicted.forces[:-1], tf.float64),
        "virial": tf.cast(predicted.virials[0], tf.float64),
    }


def _slots(pairs: Pairs, atoms: tf.Tensor) -> tf.Tensor:
    """What `slots_of` gives for a batch with one atom and one pair of padding."""
    count = tf.size(pairs.first)
    centres = tf.concat([pairs.first, pairs.second], axis=0)
    numbers = tf.concat([tf.range(count), count + 1 + tf.range(count)], axis=0)
    order = tf.argsort(centres, stable=True)
    rows = tf.RaggedTensor.from_value_rowids(
        tf.gather(numbers, order),
        tf.gather(centres, order),
        tf.cast(atoms + 1, tf.int64),
        validate=False,
    )
    # One empty column more, so that a table has a width even when no atom has a neighbour.
    empty = 2 * (count + 1)
    return tf.reshape(tf.pad(rows.to_tensor(empty), [[0, 0], [0, 1]], constant_values=empty), [-1])
