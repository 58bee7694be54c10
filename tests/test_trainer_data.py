"""The data that a trainer takes for each stage."""

import re
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import Atoms

from potflow import PotflowError
from potflow.config import Split
from potflow.data.batches import Part
from potflow.data.cache import Cache
from potflow.data.split import assign_parts
from potflow.structure import Structure
from toy import ATOM_ENERGIES, molecules, part_of
from trainers import TRAIN, VALIDATION, flat, structures, trainer, updates_of

pytestmark = pytest.mark.usefixtures("uncompiled")


def ids(data):
    return [structure.id for structure in data]


def test_cache_and_its_folder_are_the_same_data_as_its_structures(tmp_path):
    cache, made = part_of(molecules(12), tmp_path).cache, trainer()
    for data in (cache, cache.folder, str(cache.folder), iter(TRAIN)):
        assert trainer(data=data).evaluate("train") == made.evaluate("train")
    ours, theirs = made.predict(cache), made.predict(TRAIN)
    assert [s.energy for s in ours] == [s.energy for s in theirs]


def test_arrays_atoms_and_a_file_are_the_same_data(tmp_path):
    frames = [structure.to_atoms() for structure in TRAIN]
    ase.io.write(tmp_path / "a.xyz", frames)
    names = ("numbers", "positions", "energy")
    arrays = {name: [getattr(structure, name) for structure in TRAIN] for name in names}
    made = trainer()
    for data in (arrays, frames, iter(frames), tmp_path / "a.xyz", str(tmp_path / "*.xyz")):
        assert trainer(data=data).evaluate("train") == pytest.approx(made.evaluate("train"), 1e-5)
    bare = Atoms(TRAIN[0].numbers, TRAIN[0].positions)
    ase.io.write(tmp_path / "bare.xyz", bare)
    for unlabelled in (bare, tmp_path / "bare.xyz", {k: arrays[k] for k in names[:2]}):
        assert made.predict(unlabelled)[0].energy == pytest.approx(made.energy_fn(bare), abs=1e-5)


@pytest.mark.parametrize("wanted", [False, True])
def test_in_memory_says_where_the_training_cache_is_read_from(wanted):
    cache = Cache.of(TRAIN, 4.0)
    trainer(data=cache, in_memory=wanted)
    assert cache.in_memory == wanted


def test_split_by_ratio_is_that_of_the_workflow_whatever_the_seed():
    data, made = structures(20), trainer(data=None, seed=3)
    made.set_datasets(data, train_ratio=0.6, val_ratio=0.25)
    split = Split(train=0.6, validation=0.25, test=0.15)
    for stage, rows in assign_parts(Cache.of(data, 4.0).catalogue, split, "").items():
        assert ids(made.predict(stage)) == [data[row].id for row in rows]
    made.set_datasets(data, train_ratio=1, val_ratio=0)
    assert len(made.predict("train")) == 20
    with pytest.raises(PotflowError, match="no data for `validation`"):
        made.evaluate()


def test_isolated_atoms_give_the_dress_and_are_not_trained_on():
    lone = [
        Structure(f"lone@{z}", np.array([z], np.uint8), np.zeros((1, 3)), energy=ATOM_ENERGIES[z])
        for z in (1, 6, 8)
    ]
    data = [replace(atom, config_type="IsolatedAtom") for atom in lone] + TRAIN
    made = trainer(data=data)
    assert ids(made.predict("train")) == ids(TRAIN)
    assert made.energy_fn(Atoms("C")) == ATOM_ENERGIES[6]
    assert abs(trainer(data=data, dress="fit").energy_fn(Atoms("C")) - ATOM_ENERGIES[6]) > 0.01


class Counting:
    """Batches of 2, 4 and 6 structures, with new names each time."""

    def __init__(self):
        self.reads = [0, 0, 0]

    def __len__(self):
        return 3

    def __getitem__(self, n):
        self.reads[n] += 1
        batch = TRAIN[n * (n + 1) : (n + 1) * (n + 2)]
        return [replace(structure, id=f"{n}.{self.reads[n]}") for structure in batch]


def test_loader_is_asked_anew_for_each_batch_and_sets_the_epoch():
    made = trainer(data=None)
    made.set_loader(Counting())
    made.set_loader([VALIDATION[:1], VALIDATION[1:]], "validation")
    errors = [made.predict(s)[0].energy - s.energy for s in TRAIN[:2]]
    updates, expected = updates_of(made), made.evaluate(TRAIN[:2])
    made.train(epochs=2)
    names = [[f"{n}.{read}"] * (2 * n + 2) for read in (2, 3) for n in range(3)]
    assert [update.ids for update in updates] == names
    assert updates[0].loss == pytest.approx(expected["loss"], rel=1e-5)
    assert expected["energy_mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)
    assert ids(made.predict("validation")) == ids(VALIDATION)


def test_data_that_a_task_sets_is_used_from_the_next_step_with_the_same_model():
    made = trainer()
    updates, before = updates_of(made), []

    def swap(own):
        if own.epoch == 1:
            before.append(own.evaluate(TRAIN))
            own.set_dataset(VALIDATION)
            assert own.evaluate(TRAIN) == before[0]

    made.add_task("pre_epoch", swap)
    made.train(epochs=2)
    assert (len(before), made.step, sorted(updates[3].ids)) == (1, 4, ids(VALIDATION))


def test_forces_that_come_with_new_data_are_trained_on():
    made = trainer()
    made.train(steps=1)
    weights = flat(made.params)
    made.set_dataset([replace(s, energy=None, forces=s.positions) for s in TRAIN])
    updates = updates_of(made)
    assert made.evaluate("train")["loss"] > 0 and np.array_equal(flat(made.params), weights)
    made.train(steps=2)
    assert updates[0].gradient_norm > 0


def test_best_weights_start_anew_when_new_labels_change_the_loss(caplog):
    def with_forces(data, size):
        return [replace(s, forces=size * s.positions) for s in data]

    made = trainer(validation=with_forces(VALIDATION, 100), patience=1)
    made.train(steps=1)
    made.set_dataset(with_forces(TRAIN, 1))
    made.train(steps=2)
    assert made.history[1]["validation_loss"] > made.history[0]["validation_loss"]
    assert np.array_equal(flat(made.best_params), flat(made.params))
    made.train(steps=3)
    assert made.step == 3 and caplog.text.count("the stopping rules start anew") == 1


def test_weight_of_a_structure_scales_its_loss():
    cache, rows = Cache.of(TRAIN[:4], 4.0), np.arange(4)
    weights = np.array([3, 1, 1, 1], np.float32)
    for loss_fn in (None, lambda predicted, target: abs(predicted.energies - target.energies)):
        made = trainer(data=Part(cache, rows, weights), loss_fn=loss_fn)
        each, updates = [made.evaluate(s)["loss"] for s in TRAIN[:4]], updates_of(made)
        made.train(steps=1)
        assert updates[0].loss == pytest.approx(weights @ each / 4, rel=1e-5)


def test_validation_structures_with_an_unseen_element_are_left_out_with_a_warning(caplog):
    made = trainer(validation=VALIDATION + structures(1, elements=[7]))
    made.train(steps=1)
    assert "1 of the 5 validation structures have an element" in caplog.text
    expected = made.evaluate(VALIDATION, params=made.best_inference_params)["loss"]
    assert made.history[0]["validation_loss"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda made: made.set_dataset([]), "holds no structure"),
        (lambda made: made.set_dataset(TRAIN, "training"), "Choose from: train, validation, test"),
        (lambda made: made.set_dataset(replace(TRAIN[0], energy=None)), "no energy, forces or"),
        (lambda made: made.set_dataset(Cache.of(TRAIN, 3.0)), "holds pairs up to 3.0 Å"),
        (lambda made: made.set_datasets(TRAIN, 0.9, 0.2), "add up to 1 or less"),
        (lambda made: made.set_datasets(TRAIN, 10, 2), "must be fractions"),
        (lambda made: made.set_loader(iter([TRAIN])), "needs `len(loader)`"),
        (lambda made: made.set_loader([TRAIN, []]), "batch 1 is empty"),
    ],
)
def test_mistake_is_refused_with_its_remedy(mistake, message):
    with pytest.raises(PotflowError, match=re.escape(message)):
        mistake(trainer(data=None))
