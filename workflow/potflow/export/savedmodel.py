"""The signatures of an exported model, their checks, and the folder that holds them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from potflow import __version__
from potflow.data.catalogue import symbols
from potflow.errors import PotflowError, warn
from potflow.export.checks import required
from potflow.export.labels import Outputs, labels_of
from potflow.export.neighbours import Pairs, nearby_pairs
from potflow.files import staged
from potflow.models.members import shared_elements
from potflow.models.potential import Potential
from potflow.training.devices import prepare_tensorflow

# Of the signatures. Raise it if an input or an output changes its meaning.
FORMAT = 1

_STRUCTURE = [
    tf.TensorSpec([None], tf.int64, "numbers"),
    tf.TensorSpec([None, 3], tf.float64, "positions"),
    tf.TensorSpec([3, 3], tf.float64, "cell"),
    tf.TensorSpec([3], tf.bool, "pbc"),
]
_PAIRS = [
    tf.TensorSpec([None], tf.int64, "first"),
    tf.TensorSpec([None], tf.int64, "second"),
    tf.TensorSpec([None, 3], tf.int64, "shifts"),
]
# In Å, as for the calculator.
_FARTHEST = 1e7


def write_savedmodel(members: Sequence[Path], folder: Path) -> None:
    prepare_tensorflow()
    potentials = [Potential.load(member) for member in members]
    _warn_of_reach(members, potentials)
    module = _module(potentials, shared_elements(members))
    signatures = {
        "serving_default": module.__call__,
        "with_neighbours": module.with_neighbours,
        "about": module.about,
    }
    # No gradient of the outputs is promised, and tracing a network's own takes long or fails.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        with staged(folder.resolve()) as partial:
            tf.saved_model.save(module, str(partial), signatures, options)
    except tf.errors.OpError as error:
        raise PotflowError(
            f"{folder}: cannot be written: {error.message.splitlines()[0]}. "
            "Check the free space, the quota and the permissions, then run again."
        ) from None


def _warn_of_reach(members: Sequence[Path], potentials: Sequence[Potential]) -> None:
    """The calculator warns when it meets such a structure, which a graph cannot."""
    for member, potential in zip(members, potentials, strict=True):
        if potential.dress.unfixed:
            warn(
                f"{member}: its training data did not fix the energy of each element, so energies "
                "may have an unknown offset. Compare only those of one composition."
            )
            return


def _module(potentials: Sequence[Potential], elements: list[int]) -> tf.Module:
    cutoff = max(potential.settings.cutoff for potential in potentials)

    # A function of its own, so that both signatures share one copy of the networks' graph.
    @tf.function(input_signature=[*_STRUCTURE, *_PAIRS], autograph=False)
    def labels(*given: tf.Tensor) -> Outputs:
        numbers, positions, cell, pbc, *pairs = given
        return labels_of(potentials, numbers, positions, cell, pbc, Pairs(*pairs))

    @tf.function(input_signature=_STRUCTURE, autograph=False)
    def call(numbers: tf.Tensor, positions: tf.Tensor, cell: tf.Tensor, pbc: tf.Tensor) -> Outputs:
        with _sound_structure(numbers, positions, cell, elements):
            pairs = nearby_pairs(positions, cell, pbc, cutoff)
            return labels(numbers, positions, cell, pbc, *pairs)

    @tf.function(input_signature=[*_STRUCTURE, *_PAIRS], autograph=False)
    def with_neighbours(
        numbers: tf.Tensor,
        positions: tf.Tensor,
        cell: tf.Tensor,
        pbc: tf.Tensor,
        first: tf.Tensor,
        second: tf.Tensor,
        shifts: tf.Tensor,
    ) -> Outputs:
        with _sound_structure(numbers, positions, cell, elements):
            pairs = _halved(Pairs(first, second, shifts), tf.size(numbers, tf.int64), pbc)
            return labels(numbers, positions, cell, pbc, *pairs)

    @tf.function(input_signature=[], autograph=False)
    def about() -> Outputs:
        return {
            "format": tf.constant(FORMAT, tf.int64),
            "potflow": tf.constant(__version__),
            "elements": tf.constant(elements, tf.int64),
            "cutoff": tf.constant(cutoff, tf.float64),
        }

    module = tf.Module()
    # The variables that the graph reads, and not their Keras layers, which would need Keras.
    module.weights = list(labels.get_concrete_function().variables)
    module.__call__, module.with_neighbours, module.about = call, with_neighbours, about
    return module


@contextmanager
def _sound_structure(
    numbers: tf.Tensor, positions: tf.Tensor, cell: tf.Tensor, elements: list[int]
) -> Iterator[None]:
    atoms = tf.size(numbers)
    known = tf.reduce_any(numbers[:, None] == tf.constant(elements, tf.int64), axis=1)
    unknown = tf.unique(tf.gather(numbers, tf.where(~known)[:, 0])).y
    with (
        required(atoms > 0, "the structure has no atoms."),
        required(atoms == tf.shape(positions)[0], "numbers and positions differ in length."),
        required(
            known,
            "the model has not seen the atomic numbers",
            unknown,
            f"It knows {', '.join(symbols(elements))}. Train one on data that has the others.",
        ),
        required(tf.abs(positions) <= _FARTHEST, "a position is not finite, or over 1e7 away."),
        required(tf.math.is_finite(cell), "the cell is not finite."),
    ):
        yield


def _halved(pairs: Pairs, atoms: tf.Tensor, pbc: tf.Tensor) -> Pairs:
    """One direction of a caller's list. One that had only one would lose pairs here, unnoticed."""
    count, ends = tf.size(pairs.first), tf.concat([pairs.first, pairs.second], axis=0)
    same = (count == tf.size(pairs.second)) & (count == tf.shape(pairs.shifts)[0])
    with (
        required(same, "first, second and shifts differ in length."),
        required((ends >= 0) & (ends < atoms), "a pair names no atom. Count atoms from 0."),
        required((pairs.shifts == 0) | pbc, "a pair is shifted along a direction without pbc."),
    ):
        forward = pairs.forward()
        backward = Pairs(pairs.second, pairs.first, -pairs.shifts).forward()
    # Sums, as matching each pair with its reverse would take as long as finding them.
    alike = [
        tf.reduce_all(tf.reduce_sum(ahead, axis=0) == tf.reduce_sum(back, axis=0))
        for ahead, back in zip(forward, backward, strict=True)
    ]
    with required(
        tf.stack([*alike, 2 * tf.size(forward.first) == count]),
        "the neighbour list must have each pair in both directions, and no atom with itself.",
    ):
        return Pairs(*map(tf.identity, forward))
