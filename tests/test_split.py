"""The split is seeded and disjoint, and follows the structures, not their files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from potflow.config import Split
from potflow.data.catalogue import Catalogue
from potflow.data.shuffle import scramble
from potflow.data.split import assign_parts, read_split, write_split
from potflow.errors import PotflowError
from samples import catalogue_of, decode_sources, extxyz_text, molecules, put

FRAMES = molecules(100)
USUAL = {"train": 0.8, "validation": 0.1, "test": 0.1}


def parts_of(total=100, **split):
    parts = assign_parts(catalogue_of(FRAMES[:total]), Split(**split), "datasets.d.split")
    return {part: rows.tolist() for part, rows in parts.items()}


@pytest.mark.parametrize(
    ("total", "split", "sizes"),
    [
        (100, USUAL, {"train": 80, "validation": 10, "test": 10}),
        (3, USUAL, {"train": 1, "validation": 1, "test": 1}),
        (100, {"train": 0.8, "test": 0.2}, {"train": 80, "test": 20}),
        (100, {"train": 0.29, "test": 0.07}, {"train": 29, "test": 7}),
        (100, {"train": 50, "validation": 1}, {"train": 50, "validation": 1}),
        (100, {"validation": 5, "test": 0.1}, {"train": 85, "validation": 5, "test": 10}),
        (100, {"train": 1.0, "test": 0}, {"train": 100}),
        (95, {"train": 0.9, "test": 0.1}, {"train": 85, "test": 10}),
    ],
)
def test_parts_have_the_sizes_asked_for(total, split, sizes):
    assert {part: len(rows) for part, rows in parts_of(total, **split).items()} == sizes


def test_fractions_that_add_up_to_one_use_every_structure_once():
    for total in range(3, 60):
        rows = np.concatenate(list(parts_of(total, **USUAL).values()))
        assert sorted(rows) == list(range(total))


@pytest.mark.parametrize(("total", "split"), [(2, USUAL), (100, {"train": 95, "test": 6})])
def test_a_split_larger_than_the_data_is_refused(total, split):
    with pytest.raises(PotflowError, match=rf"datasets\.d\.split: .* more than the {total} "):
        parts_of(total, **split)


def test_over_seeds_every_structure_is_as_likely_to_be_tested_on():
    catalogue = catalogue_of(FRAMES)
    tests = [assign_parts(catalogue, Split(test=0.2, seed=n), "")["test"] for n in range(500)]
    times = np.bincount(np.concatenate(tests), minlength=100)
    # Binomial: 100 ± 8.9.
    assert 60 < times.min() < times.max() < 140


def test_the_order_is_built_on_splitmix64_and_so_never_changes():
    # The generator's first output from state 0 is 0xE220A8397B1DCDAF, and a hash is two rounds.
    def splitmix64(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    hashed = scramble(np.zeros(1, np.uint64), 7)
    assert hashed.tolist() == [splitmix64(0xE220A8397B1DCDAF ^ splitmix64(7))]


def test_a_smaller_training_part_is_a_subset_and_keeps_the_other_parts():
    small, large = (parts_of(train=size, validation=10, test=10) for size in (20, 70))
    assert small == large | {"train": large["train"][:20]}


def test_file_order_shards_and_cores_play_no_role(tmp_path, monkeypatch):
    def energies_by_part(source, **options):
        decode_sources(source, check_energy_zeros=False, **options)
        catalogue = Catalogue.load(Path("decoded"))
        parts = assign_parts(catalogue, Split(**USUAL), "")
        return {part: catalogue.energies[rows].tolist() for part, rows in parts.items()}

    monkeypatch.chdir(tmp_path)
    expected = energies_by_part(put("one.xyz", extxyz_text(FRAMES)))
    for start in range(7):
        put(f"many/{9 - start}.xyz", extxyz_text(FRAMES[start::7][::-1]))
    monkeypatch.setattr("potflow.data.intake.TASK_ATOMS", 20)
    assert energies_by_part("many", threads=2, shard_atoms=60) == expected


def test_the_file_names_each_structure_and_reads_back_in_order(tmp_path):
    catalogue, path = catalogue_of(FRAMES), tmp_path / "split.csv"
    ids = [f'größe, "{row}".xyz@0' for row in range(100)]
    catalogue.ids = np.array([name.encode() for name in ids])
    parts = assign_parts(catalogue, Split(**USUAL), "")
    write_split(path, catalogue, parts)
    assert [(part, rows.tolist()) for part, rows in read_split(path).items()] == [
        (part, parts[part].tolist()) for part in USUAL
    ]
    table = pd.read_csv(path)
    assert table["id"].tolist() == [ids[row] for row in table["row"]]


@pytest.mark.parametrize("text", ["", "id,part,row\n", "id,part,row\na@0,train,0\na@1,tr"])
def test_a_damaged_split_file_is_refused(tmp_path, text):
    with pytest.raises(PotflowError, match=r"split\.csv: damaged"):
        read_split(put(tmp_path / "split.csv", text))
