"""Splits that keep groups together, or take the ends of trajectories."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from potflow.config import Split
from potflow.data.catalogue import Catalogue
from potflow.data.split import assign_parts
from potflow.errors import PotflowError
from samples import decode_sources, extxyz_text, molecules, put, refusal


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(*lengths):
    """Every frame by its id. Each has one of 20 `batch` numbers, whatever its file."""
    frames, rng = {}, np.random.default_rng(0)
    for number, length in enumerate(lengths):
        own = molecules(length, seed=number, sizes=(2, 5))
        for atoms in own:
            atoms.info["batch"] = f"b{rng.integers(20)}"
        put(f"d/{number:02}.xyz", extxyz_text(own))
        frames |= {f"d/{number:02}.xyz@{n}": atoms for n, atoms in enumerate(own)}
    return frames


def ids_by_part(**split):
    decode_sources("d", split=split, check_energy_zeros=False)
    catalogue = Catalogue.load(Path("decoded"))
    parts = assign_parts(catalogue, Split(**split), "d.split")
    return {part: [name.decode() for name in catalogue.ids[rows]] for part, rows in parts.items()}


GROUPS = {
    "file": lambda name, atoms: name.partition("@")[0],
    "formula": lambda name, atoms: atoms.get_chemical_formula(),
    "Batch": lambda name, atoms: atoms.info["batch"],
}


@pytest.mark.parametrize("by", GROUPS)
def test_no_group_is_in_two_parts_and_sizes_are_as_near_as_groups_allow(by):
    frames = write_files(*[10] * 20)
    largest = max(Counter(GROUPS[by](*entry) for entry in frames.items()).values())
    tests = set()
    for seed in range(3):
        parts = ids_by_part(validation=0.15, test=0.25, group_by=by, seed=seed)
        groups = [{GROUPS[by](name, frames[name]) for name in own} for own in parts.values()]
        assert sum(map(len, groups)) == len(set.union(*groups))
        assert sorted(name for own in parts.values() for name in own) == sorted(frames)
        assert abs(len(parts["test"]) - 50) <= largest / 2
        assert abs(len(parts["validation"]) - 30) <= largest / 2
        tests.add(frozenset(parts["test"]))
    assert len(tests) == 3


@pytest.mark.parametrize("seed", range(4))
def test_a_group_that_holds_most_of_the_data_goes_to_training(seed):
    write_files(3, 60, 4)
    parts = ids_by_part(validation=0.1, test=0.1, group_by="file", seed=seed)
    assert len(parts["train"]) == 60


def test_fewer_groups_than_parts_are_refused():
    write_files(20, 20)
    with pytest.raises(PotflowError, match=r"d\.split: `group_by: file` gives 2 groups"):
        ids_by_part(validation=0.1, test=0.1, group_by="file")


def test_a_frame_without_the_key_to_group_by_is_refused():
    write_files(3)
    message = refusal("d", split={"group_by": "run"})
    assert message.startswith("d/00.xyz, frame 0 ") and "batch" in message


def test_the_tail_of_each_trajectory_is_tested_on_and_what_precedes_it_validated_on():
    write_files(10, 30)
    parts = ids_by_part(validation=0.1, test=0.2, tail=True)
    frames = {"test": ([8, 9], range(24, 30)), "validation": ([7], range(21, 24))}
    for part, (short, long) in frames.items():
        expected = [f"d/00.xyz@{n}" for n in short] + [f"d/01.xyz@{n}" for n in long]
        assert sorted(parts[part]) == expected
    assert len(parts["train"]) == 28


def test_a_trajectory_of_one_file_for_each_frame_ends_with_its_last_files():
    write_files(*[1] * 10)
    assert sorted(ids_by_part(test=2, tail=True)["test"]) == ["d/08.xyz@0", "d/09.xyz@0"]
