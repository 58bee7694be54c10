"""Padding: little of it, and in few shapes, as each costs a compilation."""

from types import SimpleNamespace

import numpy as np
import pytest

from potflow.data.batches import Part
from potflow.data.schedules import Shuffled
from potflow.data.shapes import Ladder, sizes_for, smallest_fitting

RNG = np.random.default_rng(0)
ATOMS = {
    "molecules and large cells": RNG.choice([5, 2000], 400),
    "a few giants": np.array([8] * 396 + [5000] * 4),
    "every size": np.geomspace(2, 5000, 400).astype(int),
}


def part_with(atoms):
    """The density varies from a gas to a solid."""
    pairs = (atoms * np.random.default_rng(1).uniform(2, 30, len(atoms))).astype(int)
    return Part(
        SimpleNamespace(atoms=atoms, pairs=pairs, widest=2 * pairs // atoms), np.arange(len(atoms))
    )


@pytest.mark.parametrize("mix", ATOMS)
@pytest.mark.parametrize("batch_size", [1, 4, 32])
@pytest.mark.parametrize("steps", [200, 2000])
def test_batches_of_very_different_sizes_are_mostly_full_in_few_shapes(mix, batch_size, steps):
    part = part_with(ATOMS[mix])
    schedule = Shuffled(part, batch_size, steps, seed=0)
    rows, shapes = zip(*(schedule[n] for n in range(steps)), strict=True)
    used = np.array([(part.atoms[r].sum() + 1, part.pairs[r].sum()) for r in rows])
    room = np.array(shapes)[:, 1:3]
    assert (used <= room).all()
    assert used.sum() > 0.55 * room.sum()
    assert len(set(shapes)) <= 8


def test_batches_of_like_size_share_one_shape_unless_the_run_is_long():
    batches = np.random.default_rng(0).normal((1800, 9000), (30, 300), (1000, 2)).astype(int)
    assert len(sizes_for(batches)) == 1
    assert len(sizes_for(batches, repeats=100)) > 1


def test_batches_beyond_those_surveyed_fit_few_more_shapes():
    wanted = [(n, 10 * n) for n in range(100, 1000)]
    found = [smallest_fitting([(64, 512), (128, 1024)], size) for size in wanted]
    assert (np.array(found) >= wanted).all()
    assert len(set(found)) <= 7


def climbed(wanted):
    ladder = Ladder()
    found = [ladder.size_for((int(atoms), int(pairs))) for atoms, pairs in wanted]
    assert (np.array(found) >= np.array(wanted, dtype=int)).all()
    return found


def test_pair_count_that_wavers_keeps_one_size():
    pairs = 5000 + 300 * np.sin(np.arange(500))
    assert len(set(climbed([(200, count) for count in pairs]))) == 1


def test_pair_count_that_doubles_and_returns_takes_three_sizes():
    pairs = [*range(5000, 10_000, 10), *range(10_000, 5000, -10)]
    assert len(set(climbed([(200, count) for count in pairs]))) <= 3


@pytest.mark.parametrize("order", [np.sort, np.flip, np.random.default_rng(0).permutation])
def test_structures_across_three_decades_take_few_sizes_and_none_far_too_large(order):
    wanted = [(atoms, 12 * atoms) for atoms in order(np.geomspace(20, 20_000, 500))]
    found = climbed(wanted)
    assert len(set(found)) <= 16
    assert (np.sum(found, axis=1) < 3 * np.sum(wanted, axis=1) + 1000).all()


def test_large_system_is_not_padded_more_for_following_a_small_one():
    assert climbed([(4, 3), (3000, 50_000)])[1] == climbed([(3000, 50_000)])[0]
