"""PiNet: Shao, Hellström, Mitev, Knijff and Zhang, J. Chem. Inf. Model. 2020."""

import keras
import tensorflow as tf

from potflow.config import Model
from potflow.models.layers import (
    Graph,
    Initializers,
    PairLayer,
    Stack,
    cosine_cutoff,
    dense,
    polynomial_basis,
)


class Block(keras.layers.Layer):
    """One exchange between neighbours: gives new properties p, and a share of the energy."""

    def __init__(self, settings: Model, number: int, width: int, init: Initializers) -> None:
        name = f"block{number}"
        super().__init__(name=name)
        # The first block takes the one-hot element as it is.
        pp = [width, *(settings.pp_nodes if number > 0 else ())]
        new_width = settings.ii_nodes[-1]
        self.pp = Stack(pp, init, f"{name}_pp")
        self.pi = PairLayer([pp[-1], *settings.pi_nodes], settings.n_basis, init, f"{name}_pi")
        ii = [settings.pi_nodes[-1], *settings.ii_nodes]
        self.ii = Stack(ii, init, f"{name}_ii", use_bias=False)
        self.out = Stack([new_width, *settings.out_nodes], init, f"{name}_out", linear=True)
        self.energy = dense(settings.out_nodes[-1], 1, init, f"{name}_energy", use_bias=False)
        self.residual = None
        # Nothing reads the last block's p, so a layer for it would have no gradient.
        self.last = number + 1 == settings.depth
        if width != new_width and not self.last:
            self.residual = dense(width, new_width, init, f"{name}_residual", use_bias=False)
        self.built = True

    def call(
        self, p: tf.Tensor, first: tf.Tensor, second: tf.Tensor, basis: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        interactions = self.ii(self.pi(self.pp(p), first, second, basis))
        received = tf.math.unsorted_segment_sum(interactions, first, tf.shape(p)[0])
        if not self.last:
            p = received + (p if self.residual is None else self.residual(p))
        return p, self.energy(self.out(received))[:, 0]


class PiNet(keras.layers.Layer):
    """Gives each atom's energy, in units of the potential's energy scale."""

    def __init__(self, settings: Model, elements: int, init: Initializers) -> None:
        super().__init__(name="pinet")
        self.cutoff, self.n_basis, self.elements = settings.cutoff, settings.n_basis, elements
        self.blocks = [
            Block(settings, number, settings.ii_nodes[-1] if number else elements, init)
            for number in range(settings.depth)
        ]
        self.built = True

    def output_weights(self) -> list[keras.Variable]:
        """Those that the energy is proportional to."""
        return [block.energy.kernel for block in self.blocks]

    def call(self, graph: Graph) -> tf.Tensor:
        distances = tf.norm(graph.vectors, axis=1)
        basis = polynomial_basis(cosine_cutoff(distances, self.cutoff), self.n_basis)
        p = tf.one_hot(graph.species, self.elements)
        energies = []
        for block in self.blocks:
            p, energy = block(p, graph.first, graph.second, basis)
            energies.append(energy)
        return tf.add_n(energies)
