"""Facet and its table, against the equations of docs/networks.md on ASE's neighbour list."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.data import covalent_radii
from ase.neighborlist import neighbor_list
from numpy.polynomial.legendre import leggauss

from physics import batch_of, crystal, labeller, samples, small
from potflow.config import Model
from potflow.data.batches import Batcher, Part
from potflow.data.dress import Dress
from potflow.data.layouts import TABLE
from potflow.data.schedules import Packed, Shuffled
from potflow.data.shapes import Ladder
from potflow.models.adapting import _with_dress
from potflow.models.potential import Potential
from potflow.models.repulsion import REACH
from potflow.training.losses import Loss
from potflow.training.step import Step
from samples import cache_of, crystals
from toy import DRESS, dress_of, random_potential

L = np.array([0, 1, 1, 1, 2, 2, 2, 2, 2])


def spherical(u):
    x, y, z = u.T
    second = [2 * x * y, 2 * y * z, 2 * x * z, x**2 - y**2, (3 * z**2 - 1) / 3**0.5]
    return np.column_stack([np.ones(len(u)), 3**0.5 * u, 15**0.5 / 2 * np.transpose(second)])


def gaunt():
    """The mean of three harmonics over the sphere, on another grid than the network's."""
    (heights, weights), turns = leggauss(8), np.arange(16) * np.pi / 8
    z, angle = (grid.ravel() for grid in np.meshgrid(heights, turns, indexing="ij"))
    y = spherical(
        np.column_stack([np.cos(angle), np.sin(angle), z / np.sqrt(1 - z**2)])
        * np.sqrt(1 - z**2)[:, None]
    )
    return np.einsum("g,ga,gb,gc->abc", np.repeat(weights, 16) / 32, y, y, y)


def silu(x):
    return x / (1 + np.exp(-x))


def by_equations(potential, atoms):
    """Each atom's energy, less the dress and the core."""
    settings, weights = potential.settings, potential.get_weights()
    i, j, d = neighbor_list("ijD", atoms, settings.cutoff)
    r, kinds = np.linalg.norm(d, axis=1), atoms.numbers[:, None] == np.array(DRESS.elements)
    summed, y = np.eye(len(atoms))[:, i], spherical(d / r[:, None])
    envelope = (1 - (r / settings.cutoff) ** 4) ** 2
    w = envelope / np.sqrt(1 + summed @ envelope)[i]
    centres, spacing = np.linspace(
        *np.log([1.7, 1 + settings.cutoff]), settings.n_basis, retstep=True
    )
    basis = np.exp(-(((np.log(1 + r[:, None]) - centres) / (1.3 * spacing)) ** 2))

    def matrix(name):
        return weights[f"block{number}_{name}/kernel"]

    def blend(name, tensor):
        return np.einsum("imc,mcd->imd", tensor, np.array([matrix(f"{name}_{n}") for n in L]))

    energies, v = 0, 0
    for number in range(settings.depth):
        radial = basis @ matrix("radial_basis")
        radial += np.hstack([kinds[i], kinds[j]]) @ matrix("radial_elements")
        if number == 0:
            s, first = kinds @ matrix("embedding"), silu(radial)
            a = np.einsum("ip,p,pm,pc->imc", summed, w, y, first)
        else:
            own, other = np.split(blend("exchange_ends", v), 2, axis=2)
            along = np.einsum("pm,pmc->pc", y, own[i] + (-1.0) ** L[:, None] * other[j])
            g = first @ matrix("exchange_filter") * silu(radial + along)
            heads, sent = g @ matrix("exchange_heads"), blend("exchange_sent", v)[j]
            arrived = np.einsum("ip,p,ph,pmc->imhc", summed, w, heads, sent)
            a = np.einsum("ip,p,pm,pc->imc", summed, w, y, g)
            a = np.concatenate([a, arrived.reshape(len(atoms), 9, -1)], axis=2)
        left = blend("left", a) + v
        right, last = blend("right", left), number + 1 == settings.depth
        if not last:
            left = left + blend("product", np.einsum("abm,iac,ibc->imc", gaunt(), left, right))
        overlaps = [(left * right)[:, n == L].sum(axis=1) / (2 * n + 1) ** 0.5 for n in range(3)]
        q = np.hstack([s, left[:, 0], *overlaps])
        q /= np.sqrt(1 + np.mean(q**2, axis=1, keepdims=True))
        h = q @ np.vstack([matrix(f"hidden_{n}") for n in range(5)])
        h = silu(h + weights[f"block{number}_hidden_0/bias"])
        energies += (h + silu(h @ matrix("deeper")) if last else h) @ matrix("energy")
        if not last:
            s, v = s + h @ matrix("scalars"), left * (1 + h @ matrix("gates"))[:, None]
            v /= np.sqrt(1 + np.mean(v**2, axis=(1, 2), keepdims=True))
            v[:, 0] += s
    return potential.energy_scale * energies[:, 0]


@pytest.mark.parametrize("depth", [1, 3])
def test_energies_follow_the_equations(depth):
    potential = random_potential(small("facet1", depth=depth, repulsion=False)).copy("float64")
    found = potential.predict(batch_of(samples().values(), potential)).atom_energies.numpy()
    expected = np.concatenate([by_equations(potential, atoms) for atoms in samples().values()])
    assert found[:-1] == pytest.approx(expected, abs=1e-12)


@pytest.fixture(scope="module")
def label():
    return labeller(random_potential(small("facet1")))


def test_core_is_that_of_zbl_up_close_and_gone_at_any_bond(label):
    bare = labeller(random_potential(small("facet1", repulsion=False)))
    reach = 0.55 * covalent_radii[[6, 8]].sum()
    frames = [Atoms("CO", [(0, 0, 0), (r, 0, 0)]) for r in (0.1, 0.2, 0.6, reach - 1e-3)]
    frames += map(molecule, ["CO", "N2", "C2H2", "H2O"])
    core = [a.energy - b.energy for a, b in zip(label(*frames), bare(*frames), strict=True)]
    x = np.array([0.1, 0.2]) * (6**0.23 + 8**0.23) / 0.46850
    screening = np.exp(-np.outer(x, [3.2, 0.9423, 0.4029, 0.2016])) @ [
        0.1818,
        0.5099,
        0.2802,
        0.02817,
    ]
    assert core[:2] == pytest.approx(14.3996 * 48 * screening / [0.1, 0.2], rel=2e-3)
    assert core[2] > 1
    assert core[3:] == pytest.approx(np.zeros(5), abs=1e-4)


def test_core_spares_the_short_bonds_of_metals():
    for pair, length in {"UO": 1.76, "VO": 1.58, "Mo2": 2.09, "Cr2": 1.68}.items():
        assert length > REACH * covalent_radii[Atoms(pair).numbers].sum()


def test_no_random_network_lets_two_atoms_fall_together(label):
    host = molecule("CH3OH")
    frames = [host + Atoms("H", [host.positions[-1] + (0, 0, r)]) for r in (0.05, 0.1, 0.2, 0.25)]
    assert all(found.forces[-1, 2] > 10 for found in label(*frames))


@pytest.mark.slow
def test_compiled_step_has_the_gradient_of_a_finite_difference(tmp_path):
    """A force loss passes through the flip's own gradient, and through the gradient of that."""
    frames = crystals(dress_of)
    part = Part(cache_of(frames, tmp_path), np.arange(len(frames)))
    potential = random_potential(small("facet1", repulsion=False)).copy("float64")
    batch = Batcher(part.cache, DRESS, dtype=np.float64)(*Shuffled(part, 99, 1, 0, layout=TABLE)[0])
    loss, start = (
        Loss(0.7, kind="squared", forces_weight=1, stress_weight=1),
        potential.get_weights(),
    )
    Step(potential, loss, keras.optimizers.SGD()).run(batch, np.float32(1), np.float32(0))
    gradient = {name: start[name] - own for name, own in potential.get_weights().items()}
    assert [name for name, own in gradient.items() if not own.any()] == []
    rng, values = np.random.default_rng(0), []
    direction = {name: rng.normal(size=own.shape) for name, own in start.items()}
    for move in (1e-6, -1e-6):
        potential.set_weights({name: start[name] + move * direction[name] for name in start})
        values.append(float(loss.total(potential.predict(batch, True), batch)) / len(frames))
    slope = sum(np.sum(gradient[name] * direction[name]) for name in start)
    assert (values[0] - values[1]) / 2e-6 == pytest.approx(slope, rel=1e-6)


def test_new_element_changes_no_label_of_the_old():
    old = random_potential(small("facet1"), Dress([1, 6, 8], [0.0] * 3, True))
    grown = _with_dress(old, Dress([1, 6, 8, 7], [0.0] * 4, True), "old")
    before, after = (own.predict(batch_of([crystal()], own)).energies for own in (old, grown))
    assert after.numpy() == pytest.approx(before.numpy(), abs=1e-6)


def test_sizes_grow_and_a_stated_setting_wins():
    sizes = [Model(size=size) for size in ("small", "Medium", "large")]
    counts = [Potential(settings, DRESS, 1.0).parameter_count for settings in sizes]
    assert counts[0] < counts[1] / 2 < counts[2] / 4
    assert sizes[1] == Model() == Model(**Model().model_dump())
    assert Model(size="large", channels=8).model_dump() == sizes[2].model_dump() | {"channels": 8}


def test_every_batch_has_a_table_as_wide_as_its_most_crowded_atom(tmp_path):
    frames = [crystal() * (n, 1, 1) for n in (1, 2, 90)] + [molecule("H2O"), Atoms("H")]
    part = Part(cache_of(frames, tmp_path), np.arange(len(frames)))
    widest = [
        np.bincount(neighbor_list("i", a, part.cache.cutoff), minlength=1).max() for a in frames
    ]
    assert part.cache.widest.tolist() == widest
    lone = replace(part, rows=part.rows[-1:])
    for schedule in (
        Shuffled(part, 2, 20, 0, layout=TABLE),
        *(Packed(p, layout=TABLE) for p in (part, lone)),
    ):
        for rows, shape in map(schedule.__getitem__, range(len(schedule))):
            batch = Batcher(part.cache, DRESS)(rows, shape)
            atoms, _ = np.nonzero(filled := batch.slots.reshape(-1, shape.width) < 2 * shape.pairs)
            slots = batch.slots[filled.ravel()]
            assert len(set(slots)) == len(slots) == 2 * part.cache.pairs[rows].sum()
            assert (np.concatenate([batch.first, batch.second])[slots] == atoms).all()


def test_simulation_pads_no_atoms_and_compiles_seldom_as_neighbours_come():
    ladder = Ladder(TABLE)
    sizes = {ladder.size_for((193, widest)) for widest in range(55, 75)}
    assert len(sizes) == 2 and {atoms for atoms, _ in sizes} == {193}
