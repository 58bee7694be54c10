"""The pieces of the networks' equations in NumPy and float64, on ASE's neighbour list."""

import math

import numpy as np
from ase.neighborlist import neighbor_list

from physics import batch_of, samples

ACTIVATIONS = {
    "tanh": np.tanh,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf, otypes=[float])(x / np.sqrt(2))) / 2,
}


class Pieces:
    """For one potential and one structure."""

    def __init__(self, potential, atoms):
        self.settings = s = potential.settings
        self.weights = {k: w.astype(np.float64) for k, w in potential.get_weights().items()}
        self.i, self.j, r, d = neighbor_list("ijdD", atoms, s.cutoff)
        self.u = d / r[:, None]
        self.one_hot = (atoms.numbers[:, None] == potential.dress.elements).astype(np.float64)
        fc = {
            "f1": (np.cos(np.pi * r / s.cutoff) + 1) / 2,
            "f2": (np.tanh(1 - r / s.cutoff) / np.tanh(1)) ** 3,
        }[s.cutoff_function][:, None]
        centres = np.linspace(0, s.cutoff, s.n_basis)
        self.e = {
            "polynomial": fc ** np.arange(1, s.n_basis + 1),
            "gaussian": fc * np.exp(-s.gamma * (r[:, None] - centres) ** 2),
        }[s.basis]

    def dense(self, x, name, biased=True):
        return x @ self.weights[f"{name}/kernel"] + (biased and self.weights[f"{name}/bias"])

    def mlp(self, x, name, widths, biased=True):
        for number in range(len(widths)):
            x = ACTIVATIONS[self.settings.activation](self.dense(x, f"{name}_{number}", biased))
        return x

    def pair(self, q, block):
        s = self.settings
        x = self.dense(np.hstack([q[self.i], q[self.j]]), f"{block}_pi_entry")
        x = self.mlp(ACTIVATIONS[s.activation](x), f"{block}_pi", s.pi_nodes[1:])
        return np.einsum("pkb,pb->pk", x.reshape(len(x), s.pi_nodes[-1], s.n_basis), self.e)

    def over_neighbours(self, of_pairs):
        sums = np.zeros((len(self.one_hot), *of_pairs.shape[1:]))
        np.add.at(sums, self.i, of_pairs)
        return sums

    def energies(self, new, block):
        for number in range(len(self.settings.out_nodes)):
            new = self.dense(new, f"{block}_out_{number}")
        return self.dense(new, f"{block}_energy", biased=False)[:, 0]

    def updated(self, p, new, block):
        return new + (p if p.shape == new.shape else self.dense(p, f"{block}_residual", False))


def both_ways(potential, equations):
    """Each atom's energy less the dress, in all the samples: by the network, and by `equations`."""
    frames = samples().values()
    expected = np.concatenate([equations(Pieces(potential, atoms)) for atoms in frames])
    found = potential.predict(batch_of(frames, potential)).atom_energies.numpy()
    return found[: len(expected)], potential.energy_scale * expected
