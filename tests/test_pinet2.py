"""PiNet2 against its equations in NumPy."""

import numpy as np
import pytest

from equations import both_ways
from physics import ROUNDING, small
from potflow.config import Model
from toy import random_potential


def traceless(u):
    """The l = 2 part of u ⊗ u, as nine Cartesian components with a norm of 1.

    The network uses five others, and agrees with these only if its own are orthonormal.
    """
    return np.sqrt(1.5) * (u[:, :, None] * u[:, None, :] - np.eye(3) / 3).reshape(-1, 9)


def pinet2_by_the_paper(net):
    s, p, energies = net.settings, net.one_hot, 0.0
    harmonics = {3: net.u, 5: traceless(net.u)} if s.rank == 5 else {3: net.u}
    v = {n: np.zeros((len(p), h.shape[1], s.ii_nodes[-1])) for n, h in harmonics.items()}
    for number in range(s.depth):
        block = f"block{number}"
        interactions = net.mlp(net.pair(p, block), f"{block}_ii", s.ii_nodes, biased=False)
        scalars = net.mlp(net.over_neighbours(interactions), f"{block}_pp", s.pp_nodes, False)
        _, *gates = np.split(interactions, 1 + len(v), axis=1)
        received = {}
        for (n, harmonic), gate in zip(harmonics.items(), gates, strict=True):
            sent = gate[:, None, :] * (v[n][net.j] + harmonic[:, :, None])
            received[n] = net.dense(net.over_neighbours(sent), f"{block}_blend{n}", biased=False)
        invariants = [np.sum(tensor**2, axis=1) for tensor in received.values()]
        mixed = net.mlp(np.hstack([scalars, *invariants]), f"{block}_mix", s.pp_nodes)
        new, *shares = np.split(mixed, 1 + len(v), axis=1)
        v = {n: v[n] + a[:, None, :] * received[n] for n, a in zip(v, shares, strict=True)}
        energies += net.energies(new, block)
        if number + 1 < s.depth:
            p = net.updated(p, new, block)
    return energies


UNEVEN = {"pp_nodes": [7, 4], "pi_nodes": [3, 6, 2], "ii_nodes": [4, 6], "out_nodes": [3, 2]}
VARIANTS = {
    "default": {},
    "smallest": {"depth": 1, "n_basis": 1, "ii_nodes": [1], "basis": "polynomial"},
    "uneven": UNEVEN | {"depth": 4, "basis": "polynomial", "cutoff_function": "f1"},
    "gaussian f2 silu": {"basis": "gaussian", "cutoff_function": "f2", "activation": "silu"},
}


@pytest.mark.parametrize("rank", [3, 5])
@pytest.mark.parametrize("variant", VARIANTS)
def test_network_follows_the_equations(variant, rank):
    changes = VARIANTS[variant]
    settings = small("pinet2", rank=rank, **changes) if changes else Model(name="pinet2", rank=rank)
    found, expected = both_ways(random_potential(settings), pinet2_by_the_paper)
    assert np.ptp(expected) > 1e-3
    assert found == pytest.approx(expected, abs=ROUNDING * np.abs(expected).max())
