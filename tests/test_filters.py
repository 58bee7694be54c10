"""Filters drop wild frames, and only those, however far these would pull a plain fit."""

import numpy as np
import pytest

from potflow.config import Filter
from potflow.data.filters import apply_filters
from potflow.errors import PotflowError
from samples import catalogue_of, labelled, molecules

ATOM_ENERGIES = {1: -13.6, 6: -1030.0, 8: -2042.0}


@pytest.fixture
def frames():
    rng, frames = np.random.default_rng(0), molecules(60)
    for atoms in frames:
        energy = sum(map(ATOM_ENERGIES.get, atoms.numbers)) + rng.normal(0, 0.05) * len(atoms)
        labelled(atoms, energy=energy, forces=rng.normal(size=(len(atoms), 3)))
    return frames


def dropped(frames, **limits):
    kept, table = apply_filters(catalogue_of(frames), Filter(**limits), "d.filter")
    rows = [int(name.partition("@")[2]) for name in table["id"]]
    assert sorted([*kept, *rows]) == list(range(len(frames)))
    return dict(zip(rows, zip(table["filter"], table["value"], strict=True), strict=True))


def test_the_force_filter_goes_by_the_length_of_the_largest_force(frames):
    frames[7].calc.results["forces"][-1] = [18, 24, 0]
    del frames[3].calc.results["forces"]
    assert dropped(frames, max_force=25) == {7: ("max_force", 30)}
    assert dropped(frames, max_force=30) == dropped(frames) == {}


@pytest.mark.parametrize("error", [2.0, -50.0, 1e3, 1e7])
def test_wrong_energies_are_found_and_take_no_sound_frame_with_them(frames, error, caplog):
    for row in (5, 20, 21):
        frames[row].calc.results["energy"] += error * len(frames[row])
    del frames[9].calc.results["energy"]
    found = dropped(frames, max_dress_distance=0.5)
    assert list(found) == [5, 20, 21]
    assert found[5] == ("max_dress_distance", pytest.approx(abs(error), abs=0.2))
    assert "d.filter.max_dress_distance drops 3 of 60 structures, such as a.xyz@5" in caplog.text


def test_what_the_force_filter_drops_plays_no_part_in_the_dress(frames):
    for atoms in frames[:40]:
        atoms.calc.results["forces"][0] = 100
        atoms.calc.results["energy"] += 30 * len(atoms)
    assert list(dropped(frames, max_dress_distance=0.5, max_force=50)) == list(range(40))


def test_a_filter_that_leaves_nothing_is_refused(frames):
    with pytest.raises(PotflowError, match=r"d\.filter: drops every structure"):
        dropped(frames, max_force=1e-3)
