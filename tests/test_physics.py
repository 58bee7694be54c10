"""What every network must satisfy, and the neighbour lists that it rests on."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.neighborlist import neighbor_list
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress

from physics import CUTOFF, ROUNDING, batch_of, crystal, labeller, samples, small, structure_of
from potflow.config import Model
from potflow.data.neighbours import find_pairs
from potflow.errors import PotflowError
from potflow.networks import NETWORKS
from toy import DRESS, molecules, random_potential

OPTIONS = ["basis", "cutoff_function", "activation"]
VARIANTS = {name: small(name) for name in NETWORKS} | {
    " ".join(map(str, (name, *choices, *more.values()))): small(
        name, **dict(zip(OPTIONS, choices, strict=True)), **more
    )
    for name, choices, more in [
        ("pinet", ("gaussian", "f2", "gelu"), {}),
        ("pinet2", ("polynomial", "f2", "silu"), {"rank": 3}),
        ("pinet2", ("polynomial", "f1", "tanh"), {"rank": 5, "depth": 3}),
    ]
}
WITH_STRESS = ["crystal", "left-handed", "outside the box", "boxed slab"]


@pytest.fixture(scope="module", params=VARIANTS)
def potential(request):
    return random_potential(VARIANTS[request.param])


@pytest.fixture(scope="module")
def label(potential):
    return labeller(potential)


@pytest.fixture(scope="module")
def labels(label):
    """Of the samples, by name."""
    return dict(zip(samples(), label(*samples().values()), strict=True))


def assert_same(found, expected, kind):
    """To rounding, on the scale of each label, so that a network of small outputs hides nothing."""
    assert found.energy == pytest.approx(expected.energy, rel=0, abs=ROUNDING), kind
    assert found.energies == pytest.approx(expected.energies, rel=0, abs=ROUNDING / 10), kind
    for ours, theirs in [(found.forces, expected.forces), (found.stress, expected.stress)]:
        if theirs is None:
            assert ours is None, kind
        else:
            assert ours == pytest.approx(theirs, abs=1e-4 * np.abs(theirs).max()), kind


@pytest.mark.parametrize("option", OPTIONS)
def test_variants_cover_every_choice_of(option):
    choices = set(get_args(Model.model_fields[option].annotation))
    assert {getattr(settings, option) for settings in VARIANTS.values()} == choices


def test_only_a_periodic_cell_with_a_volume_has_stress(labels):
    assert {kind for kind in labels if labels[kind].stress is not None} == set(WITH_STRESS)


@pytest.mark.parametrize("handedness", [1, -1], ids=["rotation", "reflection"])
def test_labels_turn_with_the_structure_under(handedness, label, labels):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    turn *= handedness * np.sign(np.linalg.det(turn))
    for kind, atoms in samples().items():
        turned = Atoms(atoms.numbers, atoms.positions @ turn, cell=atoms.cell @ turn, pbc=atoms.pbc)
        expected = labels[kind]._replace(forces=labels[kind].forces @ turn)
        if expected.stress is not None:
            stress = turn.T @ voigt_6_to_full_3x3_stress(expected.stress) @ turn
            expected = expected._replace(stress=full_3x3_to_voigt_6_stress(stress))
        assert_same(*label(turned), expected, kind)


def test_labels_are_the_same_5000_angstrom_away(label, labels):
    for kind, atoms in samples().items():
        atoms.translate((5000.1, -5000.2, 5000.3))
        assert_same(*label(atoms), labels[kind], kind)


def test_labels_follow_their_atoms_into_another_order(label, labels):
    for kind, atoms in samples().items():
        order, before = np.roll(np.arange(len(atoms)), 1), labels[kind]
        expected = before._replace(energies=before.energies[order], forces=before.forces[order])
        assert_same(*label(atoms[order]), expected, kind)


def test_labels_are_the_same_whichever_image_of_an_atom_is_given(label, labels):
    for kind, atoms in samples().items():
        atoms.wrap()
        assert_same(*label(atoms), labels[kind], kind)
        jumps = np.random.default_rng(0).integers(-9, 10, (len(atoms), 3))
        atoms.positions += (jumps * atoms.pbc) @ atoms.cell
        assert_same(*label(atoms), labels[kind], kind)


def test_labels_are_the_same_whichever_cell_spans_the_lattice(label, labels):
    sheared = crystal()
    sheared.cell = [[1, 0, 0], [3, 1, 0], [-2, 4, 1]] @ sheared.cell
    assert_same(*label(sheared), labels["crystal"], "sheared")
    assert_same(labels["left-handed"], labels["crystal"], "left-handed")


def test_supercell_repeats_the_labels_of_its_cell(label, labels):
    for kind, atoms in samples().items():
        repeats = np.where(atoms.pbc, (2, 3, 2), 1)
        copies, one = repeats.prod(), labels[kind]
        (found,) = label(atoms * repeats)
        expected = one._replace(
            energies=np.tile(one.energies, copies), forces=np.tile(one.forces, (copies, 1))
        )
        assert_same(found._replace(energy=found.energy / copies), expected, kind)


def test_labels_do_not_depend_on_batch_mates(label, labels):
    for kind, atoms in samples().items():
        assert_same(*label(atoms), labels[kind], kind)
        assert_same(label(*molecules(3), atoms, crystal())[3], labels[kind], kind)


def test_padding_and_pairs_beyond_the_cutoff_add_nothing(potential):
    frames = samples().values()
    tight = potential.predict(batch_of(frames, potential), derivatives=True)
    batch = batch_of(frames, potential, spare=(3, 50, 500), reach=CUTOFF + 2)
    loose = potential.predict(batch, derivatives=True)
    for name in ["energies", "forces", "virials"]:
        bare, padded = getattr(tight, name).numpy(), getattr(loose, name).numpy()
        margin = ROUNDING * float(np.abs(bare).max())
        assert padded[: len(bare)] == pytest.approx(bare, abs=margin), name
        assert not padded[len(bare) :].any(), name


def test_atom_without_neighbours_feels_and_exerts_nothing(label, labels):
    water, fluorine = label(molecule("H2O"), Atoms("F"))
    both = labels["molecule and a stray atom"]
    assert both.energy == pytest.approx(water.energy + fluorine.energy, rel=0, abs=1e-6)
    assert both.forces[:3] == pytest.approx(water.forces, abs=1e-6)
    assert not both.forces[3].any()
    assert not labels["lone atom"].forces.any()


@pytest.mark.parametrize("host", [Atoms("O"), Atoms("OH", [(0, 0, 0), (-0.8, 0.6, 0)])], ids=len)
def test_energy_and_forces_fade_to_nothing_at_the_cutoff(host, label):
    gaps = [1.0, 0.5, 1e-3, -1e-3]
    *near, inside, outside = label(*(host + Atoms("C", [(CUTOFF - g, 0, 0)]) for g in gaps))
    pull = max(np.abs(found.forces[-1]).max() for found in near)
    assert pull > 1e-5
    assert inside.energy == pytest.approx(outside.energy, rel=0, abs=1e-5 * pull + 2e-7)
    assert inside.forces == pytest.approx(outside.forces, abs=0.01 * pull + 1e-7)
    assert not outside.forces[-1].any()


def slopes(label, changed, directions, step):
    """dE/dx of `changed(direction * x)` for each direction, by differences of fourth order."""
    frames = [changed(x * step * d) for d in directions for x in (-2, -1, 1, 2)]
    energies = np.reshape([found.energy for found in label(*frames)], (-1, 4))
    return energies @ [1, -8, 8, -1] / (12 * step)


def test_forces_are_minus_the_slope_of_the_energy(label, labels):
    for kind, atoms in samples().items():

        def moved(by, atoms=atoms):
            return Atoms(atoms.numbers, atoms.positions + by, cell=atoms.cell, pbc=atoms.pbc)

        directions = np.eye(3 * len(atoms)).reshape(-1, len(atoms), 3)
        expected = -slopes(label, moved, directions, step=0.02)
        assert np.abs(expected).max() > 1e-3 or kind == "lone atom"
        margin = 3e-3 * np.abs(expected).max() + 1e-8
        assert labels[kind].forces.ravel() == pytest.approx(expected, abs=margin), kind


def test_stress_is_the_slope_under_strain_with_the_sign_and_order_of_ase(label, labels):
    units = np.array([voigt_6_to_full_3x3_stress(row) for row in np.eye(6)])
    directions = units / units.sum(axis=(1, 2), keepdims=True)
    for kind in WITH_STRESS:
        atoms = samples()[kind]

        def strained(by, atoms=atoms):
            changed = atoms.copy()
            changed.set_cell(atoms.cell @ (np.eye(3) + by), scale_atoms=True)
            return changed

        expected = slopes(label, strained, directions, step=0.005) / atoms.get_volume()
        assert np.abs(expected).max() > 1e-4
        margin = 3e-3 * np.abs(expected).max()
        assert labels[kind].stress == pytest.approx(expected, abs=margin), kind


def test_lone_atom_has_exactly_its_energy_in_a_dress_of_isolated_atoms(potential, labels):
    dressed = potential.copy()
    dressed.dress = replace(DRESS, origin="isolated_atoms")
    frames = [*(Atoms([number]) for number in DRESS.elements), molecule("CH3CONH2")]
    found = dressed.predict(batch_of(frames, dressed), derivatives=True)
    assert not found.energies.numpy()[:-1].any()
    # Each element's energy moves by a constant, and so no force does.
    lone = potential.predict(batch_of(frames, potential)).energies.numpy()
    counts = [frames[-1].numbers.tolist().count(number) for number in DRESS.elements]
    assert np.abs(lone[:-1]).min() > 1e-5
    assert found.energies.numpy()[-1] == pytest.approx(lone[-1] - counts @ lone[:-1], abs=ROUNDING)
    assert found.forces.numpy()[5:-1] == pytest.approx(labels["molecule"].forces, abs=ROUNDING)


def random_structure(rng, pbc):
    """Of either handedness, often skewed and thinner than the cutoff, with atoms outside the box.

    A direction that is not periodic has a zero vector half of the time.
    """
    cell = np.diag(rng.uniform(1.5, 9, 3)) + np.tril(rng.uniform(-4, 4, (3, 3)), -1)
    cell = cell @ np.linalg.qr(rng.normal(size=(3, 3)))[0] * rng.choice([-1, 1])
    count = rng.integers(1, 13)
    places = rng.uniform(-0.3, 1.3, (count, 3)) + rng.integers(-5, 6, (count, 3)) * pbc
    positions = places @ cell + rng.choice([0, 5000]) * rng.normal(size=3)
    cell[~np.array(pbc, bool) & (rng.random(3) < 0.5)] = 0
    return Atoms(np.ones(count), positions, cell=cell, pbc=pbc)


def ordered_pairs(atoms, cutoff):
    ends, shifts = find_pairs(structure_of(atoms), cutoff)
    return sorted(np.block([[ends, shifts], [ends[:, ::-1], -shifts]]).tolist())


@pytest.mark.parametrize("pbc", list(np.ndindex(2, 2, 2)), ids=str)
def test_neighbours_are_those_of_ase_in_random_cells(pbc):
    rng, total = np.random.default_rng(pbc), 0
    for case in range(25):
        atoms, cutoff = random_structure(rng, pbc), rng.uniform(1, 6)
        expected = sorted(np.column_stack(neighbor_list("ijS", atoms, cutoff)).tolist())
        assert ordered_pairs(atoms, cutoff) == expected, case
        total += len(expected)
    assert total > 100


@pytest.mark.parametrize("pbc", [(0, 0, 0), (0, 1, 0), (1, 0, 1), (1, 1, 1)], ids=str)
def test_neighbours_are_those_of_ase_in_cells_much_wider_than_the_cutoff(pbc):
    atoms = crystal() * (5, 4, 6)
    atoms.rattle(0.3, seed=1)
    atoms.pbc = pbc
    atoms.cell[~atoms.pbc] = 0
    expected = sorted(np.column_stack(neighbor_list("ijS", atoms, 2.5)).tolist())
    assert ordered_pairs(atoms, 2.5) == expected


def test_threads_can_find_neighbours_at_once():
    frames = [crystal() * (n, 4, 4) for n in range(1, 5)]
    expected = [find_pairs(structure_of(atoms), CUTOFF).atoms.tobytes() for atoms in frames]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda atoms: find_pairs(structure_of(atoms), CUTOFF), 10 * frames)
    assert [pairs.atoms.tobytes() for pairs in found] == 10 * expected


@pytest.mark.parametrize("kind", ["molecule", "wire", "crystal"])
@pytest.mark.parametrize(
    ("value", "cause"),
    [(np.nan, "atom 1 is not finite"), (-np.inf, "atom 1 is not finite"), (1e30, "Å away")],
)
def test_position_that_is_no_place_is_refused(kind, value, cause):
    atoms = samples()[kind]
    atoms.positions[1, 2] = value
    with pytest.raises(PotflowError, match=f"^sample: .*{cause}"):
        find_pairs(structure_of(atoms), CUTOFF)


@pytest.mark.parametrize(
    ("cell", "pbc", "cause"),
    [
        ([3, 3, np.nan], True, "cell is not finite"),
        ([3, 3, np.nan], (1, 1, 0), "cell is not finite"),
        ([3, np.inf, 3], True, "cell is not finite"),
        ([3, np.nan, 3], False, "cell is not finite"),
        ([3, 3, 0], True, "no cell vector"),
        ([0, 0, 0], (0, 1, 0), "no cell vector"),
        ([100, 100, 1e-4], True, "too small"),
        ([[3, 0, 0], [0, 3, 0], [3, 3, 0]], True, "too small"),
    ],
    ids=str,
)
def test_cell_that_is_no_lattice_is_refused(cell, pbc, cause):
    atoms = Atoms("H2", [(0, 0, 0), (0.7, 0, 0)], cell=cell, pbc=pbc)
    with pytest.raises(PotflowError, match=f"^sample: .*{cause}"):
        find_pairs(structure_of(atoms), CUTOFF)
