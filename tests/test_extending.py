"""A second round of data leaves the first round's structures in their parts."""

from pathlib import Path

import ase.io
import pandas as pd
import pytest
from ase.units import Hartree

from potflow.config_file import check_config
from potflow.data.catalogue import Catalogue
from potflow.errors import PotflowError
from potflow.files import read_json, write_json
from potflow.pipeline import layout
from potflow.pipeline.layout import Job
from potflow.pipeline.planning import make_plan
from potflow.pipeline.stages import data
from potflow.pipeline.stages.parts import parts_of
from project import ATOM_ENERGIES, write_molecules


@pytest.fixture(autouse=True)
def rounds(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write_molecules(Path("one.xyz"), 50)
    write_molecules(Path("two.xyz"), 30, seed=1)


def prepared(first=None, second=None, **more):
    """Each dataset's parts, as sets of ids."""
    datasets = {
        "one": {"source": "one.xyz"} | (first or {}),
        "two": {"source": "two.xyz", "extends": "one"} | (second or {}),
    }
    plan = make_plan(check_config({"datasets": datasets | more, "runs": {}}, "c.yaml"))
    for job in plan.history_of(Job("report")):
        write_json(job.receipt, {"outcome": getattr(data, job.stage)(plan, job, 1)})
    tables = (pd.read_csv(Job("split", (n,)).path(layout.SPLIT)) for n in plan.config.datasets)
    return [{part: set(own["id"]) for part, own in table.groupby("part")} for table in tables]


def sizes(parts):
    return [len(parts.get(part, ())) for part in ("train", "validation", "test")]


def test_old_structures_keep_their_parts_through_every_round():
    write_molecules(Path("three.xyz"), 2, seed=2)
    third = {"source": ["one.xyz", "three.xyz"], "extends": "two"}
    one, two, three = prepared(second={"split": {"test": 0.5, "seed": 9}}, three=third)
    assert all(one[part] <= two[part] <= three[part] for part in one)
    assert [sizes(own) for own in (one, two, three)] == [[40, 5, 5], [55, 5, 20], [57, 5, 20]]


def test_copy_of_a_trained_structure_is_no_test_and_an_unused_one_stays_out():
    ase.io.write("two.xyz", ase.io.read("one.xyz", ":") + ase.io.read("two.xyz", ":"))
    one, two = prepared({"split": {"train": 30, "test": 10}}, {"split": {"test": 1.0}})
    assert two["train"] == one["train"] | {name.replace("one", "two") for name in one["train"]}
    assert {name for name in two["test"] if name.startswith("one")} == one["test"]


def test_new_member_of_an_old_group_joins_its_part():
    split = {"split": {"test": 0.3, "group_by": "formula"}}
    formulas = {
        f"{name}@{number}": atoms.get_chemical_formula()
        for name in ("one.xyz", "two.xyz")
        for number, atoms in enumerate(ase.io.read(name, ":"))
    }
    one, two = prepared(split, split)
    assert len(two["train"]) + len(two["test"]) == 80
    assert not {*map(formulas.get, two["train"])} & {*map(formulas.get, two["test"])}
    assert one["test"] < two["test"]


def test_each_round_keeps_its_own_units_and_the_dress_and_sets_are_inherited():
    frames = ase.io.read("one.xyz", ":")
    energies = [atoms.get_potential_energy() for atoms in frames]
    for atoms in frames:
        atoms.calc.results["energy"] /= Hartree
    ase.io.write("one.xyz", frames)
    ase.io.write("held.xyz", frames[:3])
    dress = {symbol: energy / Hartree for symbol, energy in ATOM_ENERGIES.items()}
    _, two = prepared({"units": {"energy": "Ha"}, "dress": dress, "test_sets": {"x": "held.xyz"}})
    assert sizes(two) == [72, 8, 0]
    for collection, count in ("source", 50), ("test-x", 3):
        catalogue = Catalogue.load(Job("decode", ("two", collection)).path(layout.STRUCTURES))
        assert catalogue.energies[:count] == pytest.approx(energies[:count])
    assert read_json(Path("results/datasets/two/dress.json"))["energies"]["C"] == pytest.approx(
        -1030
    )


def test_files_of_one_name_in_two_rounds_are_told_apart():
    for seed in 0, 1:
        write_molecules(Path(f"../round{seed}/data/train.xyz"), 20, seed)
    one, two = prepared(*({"source": f"../round{seed}/data"} for seed in (0, 1)))
    assert all(one[part] < two[part] for part in one)
    assert sizes(two) == [32, 4, 4]


def test_part_that_is_split_in_one_round_and_ready_made_in_another_is_refused():
    with pytest.raises(PotflowError, match="`validation` is split off by one dataset of one, two"):
        prepared(second={"validation_set": "two.xyz"})


def test_rounds_that_leave_nothing_to_train_on_are_refused():
    held = {"split": {"test": 1.0}}
    datasets = {"one": {"source": "one.xyz"}, "two": {"source": "two.xyz", "extends": "one"}}
    runs = {"whole": {"dataset": "two"}, "few": {"dataset": "two", "train_size": 5}}
    config = {"datasets": {name: own | held for name, own in datasets.items()}, "runs": runs}
    plan = make_plan(check_config(config, "c.yaml"))
    for job in plan.history_of(training := Job("train", ("whole", "0"))):
        write_json(job.receipt, {"outcome": getattr(data, job.stage)(plan, job, 1)})
    with pytest.raises(PotflowError, match="no structure, old or new, is in its training part"):
        parts_of(plan, training)
    with pytest.raises(PotflowError, match="no structure, old or new, is in its training part"):
        data.subset(plan, plan.splitter("few"), 1)


def test_round_that_drops_the_grouping_or_adds_nothing_is_warned_of(caplog):
    prepared({"split": {"test": 0.3, "group_by": "formula"}})
    assert "`one` keeps each formula in one part, but this round does not" in caplog.text
    caplog.clear()
    prepared({"source": ["one.xyz", "two.xyz"]})
    assert "has no file that `one` lacks" in caplog.text
    caplog.clear()
    prepared()
    assert "datasets.two" not in caplog.text
