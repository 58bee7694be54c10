"""A trained model is made ready for other data without losing what it knows."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from ase import Atoms

from potflow.config import Model
from potflow.data.dress import Dress
from potflow.errors import PotflowError
from potflow.models.adapting import _with_dress, adapted
from potflow.models.potential import Potential
from toy import ATOM_ENERGIES, TINY, random_potential
from trainers import structures, trainer

pytestmark = pytest.mark.usefixtures("uncompiled")

OLD = Dress([1, 6, 8], [ATOM_ENERGIES[z] for z in (1, 6, 8)], transferable=True)
SHIFTS = {1: 12.0, 6: 1000.0, 8: -7.5}


def saved(folder, settings=TINY, dress=OLD):
    random_potential(settings, dress).save(folder / "start")
    return folder / "start"


def labelled_by(start, frames):
    plain = trainer(model=start)
    plain.load_energy_params(start)
    return [replace(own, forces=None) for own in plain.predict(frames)]


def energies(frames):
    return np.array([own.energy for own in frames])


def test_other_zeros_of_energy_go_into_the_dress_before_any_step(tmp_path):
    start = saved(tmp_path)
    frames = labelled_by(start, structures(16))
    shifted = [replace(s, energy=s.energy + sum(map(SHIFTS.get, s.numbers))) for s in frames]
    tuned = trainer(model=start, data=shifted[:12])
    tuned.start_from(start)
    assert energies(tuned.predict(shifted[12:])) == pytest.approx(energies(shifted[12:]), abs=1e-4)


@pytest.mark.parametrize("name", ["pinet", "pinet2"])
@pytest.mark.parametrize("channels", [3, 6])  # with as many as elements, a layer is absent
def test_new_element_leaves_the_old_ones_forces_as_they_were(tmp_path, name, channels):
    widths = {f"{kind}_nodes": [channels] for kind in ("pp", "pi", "ii", "out")}
    start = saved(tmp_path, Model(name=name, depth=2, **widths))
    before = trainer(model=start)
    before.load_energy_params(start)
    tuned = trainer(model=start, data=structures(12, elements=(1, 7, 9)))
    tuned.start_from(start)
    frames = structures(2)
    for old, new in zip(before.predict(frames), tuned.predict(frames), strict=True):
        assert new.forces == pytest.approx(old.forces, abs=1e-6)
    assert tuned.evaluate("train")["energy_mae"] < 3


def test_new_elements_part_ways_and_the_model_says_what_its_dress_no_longer_fixes(tmp_path):
    start = saved(tmp_path)
    tuned = trainer(model=start, data=structures(12, elements=(1, 7, 9)))
    tuned.start_from(start)
    tuned.train(steps=2)
    tuned.save_energy_params(tmp_path / "tuned")
    nitrogen, fluorine = (Atoms(f"H{x}", [(0, 0, 0), (1, 0, 0)]) for x in "NF")
    one, other = tuned.predict([nitrogen, fluorine])
    assert not np.allclose(one.forces, other.forces, atol=1e-6)
    dress = Potential.load(tmp_path / "tuned").dress
    assert dress.elements == [1, 6, 8, 7, 9]
    assert dress.reaches(np.eye(5)).tolist() == [True, False, False, True, True]


def test_isolated_atoms_of_the_new_data_replace_those_of_the_model(tmp_path):
    start = saved(tmp_path, dress=replace(OLD, origin="isolated_atoms"))
    atoms = [
        Atoms([z], info={"energy": ATOM_ENERGIES[z] + 1, "config_type": "IsolatedAtom"})
        for z in (1, 6)
    ]
    tuned = trainer(model=start, data=[*atoms, *structures(8, elements=(1, 6))])
    tuned.start_from(start)
    assert tuned.energy_fn(Atoms("C")) == ATOM_ENERGIES[6] + 1
    assert tuned.energy_fn(Atoms("O")) == ATOM_ENERGIES[8]


def test_model_that_is_tuned_on_forces_alone_has_an_unknown_offset(tmp_path):
    start = Potential.load(saved(tmp_path, dress=replace(OLD, origin="isolated_atoms")))
    no_energy = SimpleNamespace(has=lambda label: np.array([label == "forces"]))
    assert adapted(start, no_energy, start.dress, "start").dress.fixes_nothing


def test_network_that_has_no_place_for_an_element_is_refused():
    potential = random_potential(TINY.model_copy(update={"depth": 2}), OLD)
    grown = Dress([1, 6, 8, 7], [0.0] * 4, True)
    with pytest.raises(PotflowError, match=r"from 3 to 4 elements.*block0_residual"):
        _with_dress(potential, grown, "start")


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_frozen_layers_keep_their_bits_and_the_rest_train(tmp_path, optimizer):
    start = saved(tmp_path)
    tuned = trainer(model=start, optimizer=optimizer, freeze=["block0_pi", "*_ii_0"])
    tuned.start_from(start)
    before = tuned.params
    tuned.train(steps=3)
    for after in tuned.params, tuned.best_inference_params:
        same = {name for name in before if np.array_equal(before[name], after[name])}
        assert same == {name for name in before if "_pi_" in name or "_ii_" in name}


@pytest.mark.parametrize(
    ("pattern", "words"),
    [("block", "no layer is named `block`.*block0_ii_0"), ("*", "no layer to")],
)
def test_freezing_nothing_or_everything_is_refused(pattern, words):
    with pytest.raises(PotflowError, match=words):
        trainer(freeze=pattern).train(steps=1)
