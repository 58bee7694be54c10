"""The screened repulsion of two nuclei, by Ziegler, Biersack and Littmark (1985).

Data holds no atoms that nearly touch, so a network may give them any energy, and a hot simulation
would find the hole. This term closes it, and is gone at the length of a bond.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from ase import units
from ase.data import covalent_radii

from potflow.models.network import Graph

_COULOMB = units.Hartree * units.Bohr  # in eV Å
_SCREENING_LENGTH = 0.8854 * units.Bohr
# The weight and the decay of each exponential.
_SCREENING = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))
# Of the sum of two covalent radii. The very short bond of Cr₂ has 0.60.
REACH = 0.55


def repulsion(graph: Graph, elements: Sequence[int], cutoff: float) -> tf.Tensor:
    """(atoms,): each one's half of the energy of its pairs, in eV."""
    charges, radii = np.array(elements, float), covalent_radii[list(elements)]
    by_kind = [
        _COULOMB / 2 * np.outer(charges, charges),
        np.add.outer(charges**0.23, charges**0.23) / _SCREENING_LENGTH,
        np.minimum(REACH * np.add.outer(radii, radii), cutoff),
    ]
    half = tf.size(graph.first) // 2  # the second half of the pairs reverses the first
    first, second = graph.first[:half], graph.second[:half]
    kinds = len(elements) * tf.gather(graph.species, first) + tf.gather(graph.species, second)
    strength, decay, reach = (
        tf.gather(tf.constant(own.ravel(), graph.vectors.dtype), kinds) for own in by_kind
    )
    distances = tf.norm(graph.vectors[:half], axis=1)
    screening = tf.add_n(
        [weight * tf.exp(-rate * decay * distances) for weight, rate in _SCREENING]
    )
    share = tf.square(tf.square(tf.minimum(distances / reach, 1.0)))
    fading = 1 - share * share
    energies = strength * screening / distances * fading * fading * fading
    both = tf.concat([energies, energies], axis=0)
    return tf.math.unsorted_segment_sum(both, graph.first, tf.size(graph.species))
