"""Batches hold their structures and inert padding, in an order that the seed alone decides."""

import threading

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.neighborlist import neighbor_list
from numpy.testing import assert_allclose

from potflow.data import schedules
from potflow.data.batches import Batcher, Part
from potflow.data.dress import Dress
from potflow.data.layouts import Shape
from potflow.data.schedules import Packed, Shuffled
from potflow.errors import PotflowError
from samples import cache_of, crystals, labelled, molecules

DRESS = Dress([1, 6, 8, 14], [-16.4, -1036.0, -2047.0, -7870.0], transferable=True)
ROOM = Shape(structures=6, atoms=40, pairs=300)


@pytest.fixture(scope="module")
def part(tmp_path_factory):
    """Fifty of a hundred structures, of very different sizes."""
    frames = molecules(98) + molecules(2, sizes=(40, 41))
    return Part(cache_of(frames, tmp_path_factory.mktemp("part")), np.arange(1, 100, 2))


def batch_of(frames, folder, rows=None):
    rows = np.arange(len(frames)) if rows is None else np.array(rows)
    return Batcher(cache_of(frames, folder), DRESS)(rows, ROOM)


def rows_of(schedule):
    return [schedule[number][0].tolist() for number in range(len(schedule))]


def assert_fits(part, rows, shape):
    assert len(rows) <= shape.structures
    assert part.cache.atoms[rows].sum() < shape.atoms
    assert part.cache.pairs[rows].sum() <= shape.pairs


def test_molecules_and_crystals_in_one_batch_have_ases_pair_vectors(tmp_path):
    far, skewed = molecule("CH3OH"), bulk("SiC", "zincblende", 4.4)
    far.positions += 5000
    skewed.set_cell(skewed.cell + np.triu(np.full((3, 3), 0.3)))
    frames, rows = [bulk("Si"), Atoms("O"), far, skewed], [2, 0, 1, 3]
    batch = batch_of(frames, tmp_path, rows)
    for place, row in enumerate(rows):
        atoms, own = frames[row], np.flatnonzero(batch.owners == place)
        assert np.take(DRESS.elements, batch.species[own]).tolist() == atoms.numbers.tolist()
        pairs = np.isin(batch.first, own)
        i, j, d = batch.first[pairs] - own[0], batch.second[pairs] - own[0], batch.vectors[pairs]
        found = np.vstack([np.column_stack([i, j, d]), np.column_stack([j, i, -d])])
        expected = np.column_stack(neighbor_list("ijD", atoms, 4.0))
        assert len(found) == len(expected)
        assert all(np.abs(found - pair).max(axis=1).min() < 1e-6 for pair in expected)


def test_padding_touches_no_structure_and_lies_beyond_the_cutoff(tmp_path):
    batch = batch_of([molecule("H2O"), molecule("H2")], tmp_path)
    assert batch.weights.tolist() == [1, 1, 0, 0, 0, 0]
    assert np.isnan(batch.energies[2:]).all()
    assert batch.owners.tolist() == [0, 0, 0, 1, 1] + [ROOM.structures] * 35
    assert batch.first[4:].tolist() == batch.second[4:].tolist() == [39] * 296
    lengths = np.linalg.norm(batch.vectors, axis=1)
    assert lengths[:4].max() < 4.0 <= lengths[4:].min()


def test_each_label_is_in_its_structures_place_and_a_missing_one_is_nan(tmp_path):
    frames, rows = crystals(lambda atoms: 0.0), [6, 1, 4, 0, 5]
    batch = batch_of(frames, tmp_path, rows)
    for place, atoms in enumerate(frames[row] for row in rows):
        labels = dict.fromkeys(["energy", "forces", "stress"], np.nan) | atoms.calc.results
        dress = sum(DRESS.energies[DRESS.elements.index(number)] for number in atoms.numbers)
        assert_allclose(batch.energies[place], labels["energy"] - dress, rtol=1e-6)
        assert_allclose(batch.forces[batch.owners == place], labels["forces"], rtol=1e-6)
        assert_allclose(batch.virials[place], -atoms.get_volume() * labels["stress"], rtol=1e-6)
    assert np.isnan(batch.forces[batch.owners == ROOM.structures]).all()
    assert np.isnan(batch.virials[len(rows) :]).all()


def test_the_dress_comes_off_before_a_label_is_cast_to_float32(tmp_path):
    energy = 2 * -7870.0 + 1.234e-4
    batch = batch_of([labelled(bulk("Si"), energy=energy)], tmp_path)
    assert batch.energies.dtype == np.float32
    assert_allclose(batch.energies[0], 1.234e-4, rtol=1e-6)


def test_an_unseen_element_is_refused_by_name_or_can_be_left_out(tmp_path):
    cache = cache_of([molecule("H2O"), molecule("NF3"), molecule("CH4")], tmp_path)
    with pytest.raises(PotflowError, match="has not seen N, F"):
        Batcher(cache, DRESS)(np.arange(3), ROOM)
    assert Part(cache, np.array([2, 1, 0])).made_of(DRESS.elements).rows.tolist() == [2, 0]


def test_batch_n_depends_on_the_seed_and_n_alone(part):
    in_order = rows_of(Shuffled(part, 8, steps=40, seed=3))
    longer = Shuffled(part, 8, steps=500, seed=3)
    for number in (39, 6, 25, 0, 6):
        assert longer[number][0].tolist() == in_order[number]
    other = rows_of(Shuffled(part, 8, steps=40, seed=4))
    assert not any(batch in in_order for batch in other)


def test_each_epoch_has_every_row_once_in_a_new_order(part):
    epochs = np.reshape(rows_of(Shuffled(part, 8, steps=25, seed=0)), (4, 50)).tolist()
    assert [sorted(epoch) for epoch in epochs] == [part.rows.tolist()] * 4
    assert len(set(map(tuple, epochs))) == 4


def test_large_part_has_its_next_order_sorted_ahead_and_unchanged(part, monkeypatch):
    expected, sort = rows_of(Shuffled(part, 8, steps=25, seed=0)), schedules._order
    begun, let_go = threading.Event(), threading.Event()

    def held_back(rows, seed, epoch):
        if epoch == 1:
            assert threading.current_thread() is not threading.main_thread()
            begun.set()
            let_go.wait()
        return sort(rows, seed, epoch)

    monkeypatch.setattr(schedules, "_ROWS_WORTH_A_THREAD", len(part))
    monkeypatch.setattr(schedules, "_order", held_back)
    try:
        # The first epoch's batches come while the second's order is still being sorted.
        schedule = Shuffled(part, 8, steps=6, seed=0)
        assert begun.wait(timeout=300) and rows_of(schedule) == expected[:6]
    finally:
        let_go.set()
    assert [schedule.rows(n).tolist() for n in range(25)] == expected


def test_a_batch_larger_than_the_part_is_the_part(part):
    for rows in rows_of(Shuffled(part, 1000, steps=3, seed=0)):
        assert sorted(rows) == part.rows.tolist()


@pytest.mark.parametrize("surveyed", [1, 1000])
@pytest.mark.parametrize("batch_size", [1, 8])
def test_every_training_batch_fits_one_of_a_few_shapes(part, batch_size, surveyed, monkeypatch):
    monkeypatch.setattr("potflow.data.schedules._STEPS_SURVEYED", surveyed)
    schedule = Shuffled(part, batch_size, steps=300, seed=0)
    batches = [schedule[number] for number in range(300)]
    for rows, shape in batches:
        assert_fits(part, rows, shape)
    assert len({shape for _, shape in batches}) <= 8


def test_a_few_large_structures_do_not_fill_the_other_batches_with_padding(tmp_path):
    frames = molecules(60) + [bulk("Si", cubic=True) * 3] * 3
    cache = cache_of(frames, tmp_path)
    schedule = Shuffled(Part(cache, np.arange(63)), 4, steps=300, seed=0)
    batches = [schedule[number] for number in range(300)]
    used = sum(cache.pairs[rows].sum() for rows, _ in batches)
    assert used > 0.5 * sum(shape.pairs for _, shape in batches)


def test_structures_without_any_pair_can_be_batched(tmp_path):
    cache = cache_of([Atoms("H"), Atoms("O")], tmp_path)
    batch = Batcher(cache, DRESS)(*Shuffled(Part(cache, np.arange(2)), 2, steps=1, seed=0)[0])
    assert batch.weights.tolist() == [1, 1]
    assert np.linalg.norm(batch.vectors, axis=1).min() >= 4.0


@pytest.mark.parametrize("shape", [Shape(4, 999, 9999), Shape(99, 16, 9999), Shape(99, 999, 30)])
def test_prediction_has_every_row_once_whichever_limit_binds(part, shape):
    schedule = Packed(part, shape)
    assert np.concatenate(rows_of(schedule)).tolist() == part.rows.tolist()
    assert len(schedule) < len(part)
    for number in range(len(schedule)):
        rows, room = schedule[number]
        assert_fits(part, rows, room)
        assert room == shape or len(rows) == 1


def test_an_empty_part_has_no_batches(part):
    assert len(Packed(Part(part.cache, part.rows[:0]))) == 0
