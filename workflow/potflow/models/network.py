"""What every network is given, and what it must give."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from potflow.config import Model
from potflow.errors import PotflowError, warn
from potflow.models.precision import full_precision, halve_products, layers_in
from potflow.networks import NETWORKS, faults_named, network_class

Initializers = Iterator[keras.initializers.Initializer]


class Graph(NamedTuple):
    """Atoms and their ordered pairs. The second half of the pairs reverses the first.

    Some pairs are at or beyond the cutoff, and these must add nothing.
    """

    species: tf.Tensor  # (atoms,) places in the model's list of elements
    first: tf.Tensor  # (pairs,)
    second: tf.Tensor  # (pairs,)
    vectors: tf.Tensor  # (pairs, 3) from first to second, in Å


def joined_vectors(*parts: tf.Tensor) -> tf.Tensor:
    """A concat that is safe to gather from.

    A gather's gradient is sparse. A bare concat cuts that into pieces of unknown length, for which
    XLA gives a wrong second derivative. The reshape makes it dense first.
    """
    return tf.reshape(tf.concat(parts, axis=0), (-1, 3))


class Network(keras.layers.Layer):
    """Gives each atom's energy, in units of the potential's energy scale.

    A subclass makes all its weights in `__init__`, each in a layer with a name of its own, and
    takes a seeded initializer for each from `initializers`. `elements` has the atomic numbers.
    `self.dtype` is the type of its weights and of the graph's vectors.
    """

    def __init__(
        self, settings: Model, elements: tuple[int, ...], initializers: Initializers
    ) -> None:
        super().__init__(name="network")
        self.settings, self.elements = settings, elements
        self.built = True

    def call(self, graph: Graph) -> tf.Tensor:
        """(atoms,) energies."""
        raise NotImplementedError

    def output_weights(self) -> list[keras.Variable]:
        """Those that the energy is proportional to. Training starts with them small."""
        return []


def named_weights(network: Network) -> dict[str, keras.Variable]:
    """Each weight, trained or not, under the `layer/weight` that model files know it by."""
    weights = [*network.trainable_variables, *network.non_trainable_weights]
    return {"/".join(weight.path.split("/")[-2:]): weight for weight in weights}


def build_network(
    settings: Model,
    elements: tuple[int, ...],
    initializers: Callable[[], Initializers],
    precision: str = "float32",
) -> Network:
    name, kind = settings.name, network_class(settings.name)

    def build() -> Network:
        with layers_in(precision):
            return kind(settings, elements, initializers())

    network = build() if name in NETWORKS else _tried_out(name, kind, build)
    if not halve_products(network, precision) and precision != full_precision(precision):
        warn(
            f"`{name}` has no Dense layer with several outputs, so `precision: {precision}` "
            "leaves all of it in float32. Remove that setting."
        )
    return network


def _tried_out(name: str, kind: object, build: Callable[[], Network]) -> Network:
    """A user's own is tried out first, as its mistakes would surface late, or never."""
    if not (isinstance(kind, type) and issubclass(kind, Network)):
        raise PotflowError(f"`{name}` is no network. Derive it from potflow.Network.")
    with faults_named(name, "cannot be built"):
        network, twin = build(), build()
    # Keras numbers a layer that has no name, and differently each time.
    names = named_weights(network).keys()
    if len(names) < len(network.weights) or names != named_weights(twin).keys():
        raise PotflowError(
            f"`{name}` must give each layer and weight a name of its own, as model files use "
            "these names. Pass `name=` to each."
        )
    failure = "fails when called"
    if twin.dtype == "float64":
        failure += " in float64, where `tf.one_hot` and constants need `dtype=self.dtype`"
    with faults_named(name, failure):
        fault = _fault_in_use(twin, twin.settings.cutoff)
    if fault:
        raise PotflowError(f"`{name}` {fault}.")
    return network


def _fault_in_use(network: Network, cutoff: float) -> str | None:
    """Tried on two atoms within the cutoff, two beyond it, and a lone one."""
    half = cutoff * np.array([[0.1, 0.2, 0.3], [0.5, 0.6, 0.7]], dtype=network.dtype)
    arrays = (np.zeros(5, np.int32), [0, 2, 1, 3], [1, 3, 0, 2], np.vstack([half, -half]))
    graph = Graph(*map(tf.constant, arrays))
    known = {variable.value.ref() for variable in network.weights}
    with tf.GradientTape() as tape:
        tape.watch(graph.vectors)
        energies = network.call(graph)
    used = {variable.ref() for variable in tape.watched_variables()}
    if not network.trainable_variables or used - known:
        return "must make its weights in __init__, in Keras layers. Build each layer there"
    if not (tf.is_tensor(energies) and energies.shape == (5,)):
        given = f"shape {energies.shape}" if tf.is_tensor(energies) else type(energies).__name__
        return f"must return one energy for each atom, but for 5 atoms gives {given}. Mend `call`"
    slopes = tape.gradient(energies, graph.vectors)
    if slopes is None:
        return "gives no forces. Compute its energies from `graph.vectors`, with TensorFlow"
    if not (np.isfinite(energies).all() and np.isfinite(tf.convert_to_tensor(slopes)).all()):
        return "gives energies or forces that are not finite. Allow for atoms with no neighbours"
    if not np.isclose(energies[2], energies[4], atol=1e-6):
        return "counts pairs beyond the cutoff. Multiply each pair's share by the envelope"
    # Training traces it once for all sizes, which NumPy calls and fixed lengths do not survive.
    any_size = Graph(*(tf.TensorSpec([None, *t.shape[1:]], t.dtype) for t in graph))
    tf.function(lambda given: network.call(given), autograph=False).get_concrete_function(any_size)
    return None
