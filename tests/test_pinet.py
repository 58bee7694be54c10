"""PiNet against its equations in NumPy, and against the symmetries of an energy."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.neighborlist import neighbor_list

from potflow.config import Model
from potflow.data.batches import Batcher, Shape
from potflow.errors import PotflowError
from potflow.models.potential import Potential
from potflow.models.predict import Predictor
from toy import DRESS, molecules, part_of, predicted, random_potential

# In eV: what float32 leaves of energies of about 1 eV.
ROUNDING = 2e-5


def energy_by_the_paper(potential, atoms):
    """The energy less the dress, in float64, on ASE's neighbour list."""
    settings = potential.settings
    weights = {name: w.astype(np.float64) for name, w in potential.get_weights().items()}

    def layers(x, names, activation=np.tanh, biased=True):
        for name in names:
            x = activation(x @ weights[f"{name}/kernel"] + (biased and weights[f"{name}/bias"]))
        return x

    def numbered(name, widths):
        return [f"{name}_{number}" for number in range(len(widths))]

    i, j, r = neighbor_list("ijd", atoms, settings.cutoff)
    fc = (np.cos(np.pi * r / settings.cutoff) + 1) / 2
    e = fc[:, None] ** np.arange(1, settings.n_basis + 1)
    p = (atoms.numbers[:, None] == potential.dress.elements).astype(np.float64)
    total = 0.0
    for number in range(settings.depth):
        block = f"block{number}"
        q = layers(p, numbered(f"{block}_pp", settings.pp_nodes)) if number else p
        pi = [f"{block}_pi_entry", *numbered(f"{block}_pi", settings.pi_nodes[1:])]
        radial = layers(np.hstack([q[i], q[j]]), pi)
        radial = radial.reshape(len(r), settings.pi_nodes[-1], settings.n_basis)
        pair = np.einsum("pkb,pb->pk", radial, e)
        new = np.zeros((len(atoms), settings.ii_nodes[-1]))
        np.add.at(new, i, layers(pair, numbered(f"{block}_ii", settings.ii_nodes), biased=False))
        out = layers(new, numbered(f"{block}_out", settings.out_nodes), activation=lambda x: x)
        total += np.sum(out @ weights[f"{block}_energy/kernel"])
        if number + 1 < settings.depth:
            p = (p if p.shape == new.shape else p @ weights[f"{block}_residual/kernel"]) + new
    return potential.energy_scale * total


def crystal():
    """Skewed, and smaller than the cutoff, so that an atom neighbours its own images."""
    atoms = bulk("CO", "zincblende", a=4.6)
    atoms.set_cell(atoms.cell @ [[1, 0.1, 0], [0, 1, 0], [0.05, 0, 1.1]], scale_atoms=True)
    atoms.rattle(0.1, seed=0)
    return atoms


def slab():
    atoms = crystal() * (1, 1, 2)
    atoms.pbc = [True, True, False]
    return atoms


def samples():
    return [molecule("CH3CONH2"), crystal(), Atoms("N"), molecule("CF3CN"), slab()]


@pytest.fixture(scope="module")
def potential():
    return random_potential(Model())


@pytest.fixture(scope="module")
def predictor(potential):
    return Predictor(potential)


@pytest.fixture
def energies(predictor, tmp_path):
    return lambda *frames, cutoff=4.0: predicted(predictor, part_of(frames, tmp_path, cutoff))


def test_default_network_has_the_12112_parameters_of_pinn(potential):
    assert potential.parameter_count == 12_112
    assert sum(weight.size for weight in potential.get_weights().values()) == 12_112


def test_default_network_follows_the_equations(potential, energies):
    expected = [energy_by_the_paper(potential, atoms) for atoms in samples()]
    assert np.ptp(expected) > 0.1
    assert energies(*samples()) == pytest.approx(expected, abs=ROUNDING)


@pytest.mark.parametrize(
    "settings",
    [
        Model(depth=1, n_basis=1, pp_nodes=[3], pi_nodes=[2], ii_nodes=[3], out_nodes=[1]),
        Model(depth=3, n_basis=5, pp_nodes=[7], pi_nodes=[3, 6, 2], ii_nodes=[4, 9], cutoff=3.1),
        Model(depth=2, ii_nodes=[5]),
    ],
    ids=["smallest", "uneven", "as wide as the elements"],
)
def test_other_sizes_follow_the_equations(settings, tmp_path):
    potential = random_potential(settings)
    part = part_of(samples(), tmp_path, settings.cutoff)
    batch = Batcher(part.cache, DRESS)(part.rows, Shape(len(part), 32, 256))
    expected = [energy_by_the_paper(potential, atoms) for atoms in samples()]
    assert potential.residual_energies(batch).numpy() == pytest.approx(expected, abs=ROUNDING)


def rotated(atoms):
    atoms.rotate(73, (1, 2, 3), rotate_cell=True)
    return atoms


def mirrored(atoms):
    return Atoms(atoms.numbers, -atoms.positions, cell=-atoms.cell.array, pbc=atoms.pbc)


def permuted(atoms):
    return atoms[np.roll(np.arange(len(atoms)), 1)]


def shifted_by_5000_angstrom(atoms):
    atoms.translate((5000, -5000, 5000))
    return atoms


def unwrapped(atoms):
    atoms.positions[0] += ((3, -2, 1) * atoms.pbc) @ atoms.cell
    return atoms


@pytest.mark.parametrize(
    "change", [rotated, mirrored, permuted, shifted_by_5000_angstrom, unwrapped]
)
def test_energy_is_the_same_when(change, energies):
    assert energies(*map(change, samples())) == pytest.approx(energies(*samples()), abs=ROUNDING)


def test_energy_does_not_depend_on_batch_mates(energies):
    alone = [energies(atoms)[0] for atoms in samples()]
    assert energies(*molecules(20), *samples())[20:] == pytest.approx(alone, abs=ROUNDING)


def test_energy_does_not_depend_on_padding(potential, tmp_path):
    part = part_of(samples(), tmp_path)
    tight = Shape(len(part), part.atoms.sum() + 1, part.pairs.sum())
    loose = Shape(len(part) + 3, tight.atoms + 100, tight.pairs + 1000)
    batcher = Batcher(part.cache, DRESS)
    bare, padded = (potential.residual_energies(batcher(part.rows, s)) for s in (tight, loose))
    assert padded.numpy() == pytest.approx([*bare.numpy(), 0, 0, 0], abs=ROUNDING)


def test_pairs_beyond_the_cutoff_change_nothing(energies):
    assert energies(*samples(), cutoff=6.5) == pytest.approx(energies(*samples()), abs=ROUNDING)


def test_cache_with_too_short_a_cutoff_is_refused(energies):
    with pytest.raises(PotflowError, match=r"up to 3\.0 Å, but the model needs 4\.0 Å"):
        energies(molecule("H2O"), cutoff=3.0)


def test_energy_and_its_slope_are_continuous_at_the_cutoff(energies):
    gaps = np.array([0.2, 0.1, 0.05, 1e-6, -1e-6])
    dimers = [Atoms("CO", [(0, 0, 0), (4.0 - gap, 0, 0)]) for gap in gaps]
    binding = energies(*dimers) - energies(Atoms("C"), Atoms("O")).sum()
    assert binding[3:] == pytest.approx(0, abs=1e-7)
    # Half the gap leaves a quarter of the energy. A kink would leave half, and a step all of it.
    assert binding[1:3] / binding[:2] == pytest.approx(0.25, abs=0.02)


def test_small_cell_has_the_energy_per_atom_of_its_supercell(energies):
    small, large = energies(crystal(), crystal() * (3, 2, 4))
    assert large / 24 == pytest.approx(small, abs=ROUNDING)


def test_unseen_elements_are_named(energies):
    with pytest.raises(PotflowError, match=r"has not seen S, Cl\."):
        energies(molecule("H2O"), molecule("SH2"), molecule("HCl"))


def test_seed_alone_sets_the_starting_weights():
    one, again, other = (Potential(Model(), DRESS, 1.0, seed).get_weights() for seed in (1, 1, 2))
    kernels = [name for name in one if name.endswith("kernel")]
    assert all(np.array_equal(one[name], again[name]) for name in one)
    # No layer repeats another, within a seed or across seeds.
    distinct = {weights[name].tobytes() for weights in (one, other) for name in kernels}
    assert len(distinct) == 2 * len(kernels)
    glorot = [one[name].ravel() / np.sqrt(6 / sum(one[name].shape)) for name in kernels]
    quartiles = np.quantile(np.concatenate(glorot), [0, 0.25, 0.5, 0.75, 1])
    assert quartiles == pytest.approx([-1, -0.5, 0, 0.5, 1], abs=0.04)
