"""A chemist's mixed and imperfect data under real Snakemake: what is told, and what reruns."""

import sys

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.units import Hartree

from potflow.config_file import check_config, read_yaml
from potflow.data.batches import Batcher
from potflow.data.dress import Dress
from potflow.data.layouts import Shape
from potflow.pipeline.layout import Job
from potflow.pipeline.planning import make_plan
from potflow.pipeline.stages.parts import parts_of
from project import ATOM_ENERGIES, Project, write_molecules

DATASET = "results/datasets/toy"


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A second source in Hartree, with a wrong energy, an unconverged frame and a NaN."""
    project = Project(tmp_path_factory.mktemp("mixed"))
    write_molecules(project / "b.xyz", 40, seed=1)
    frames = ase.io.read(project / "b.xyz", ":")
    for atoms in frames:
        atoms.info["dft_energy"], atoms.calc = atoms.get_potential_energy() / Hartree, None
    frames[3].info["dft_energy"] += 1000
    frames[4].info["converged"] = False
    frames[5].info["dft_energy"] = np.nan
    ase.io.write(project / "b.xyz", frames)
    project.dataset |= {
        "source": ["data", {"path": "b.xyz", "units": {"energy": "Hartree"}, "weight": 3}],
        "on_error": "skip",
        "filter": {"max_dress_distance": 5},
    }
    project.write_config()
    # As a Windows editor saves it.
    text = (project / "config.yaml").read_text().replace("datasets:", "datasets:\t# Ångström")
    (project / "saved.yaml").write_bytes(text.replace("\n", "\r\n").encode("latin-1"))
    command = [sys.executable, "-m", "potflow", "run", "saved.yaml", "--until", "cache", "dress"]
    status, project.terminal = project.call(command)
    assert status == 0, project.terminal
    return project


def plan_of(project, monkeypatch, **changes):
    monkeypatch.chdir(project.folder)
    config = read_yaml(project / "config.yaml")
    config["datasets"]["toy"] |= changes
    return make_plan(check_config(config, "config.yaml"))


def test_dropped_frames_are_told_counted_and_in_no_part(mixed):
    for line in (
        "note: b.xyz: `dft_energy` gives the energy",
        "1 of 140 frames are bad, and were skipped. The first is b.xyz, frame 5 ",
        "1 of 140 frames are marked as unconverged, and were dropped, such as b.xyz@4",
        "drops 1 of 138 structures, such as b.xyz@3",
    ):
        assert line in mixed.terminal
    ids = set(pd.read_csv(mixed / DATASET / "split.csv")["id"])
    assert len(ids) == 137 and not ids & {"b.xyz@3", "b.xyz@4", "b.xyz@5"}
    assert pd.read_csv(mixed / DATASET / "filtered.csv")["id"].tolist() == ["b.xyz@3"]


def test_the_final_dress_is_fitted_without_what_the_filter_dropped(mixed):
    for element, energy in mixed.json(f"{DATASET}/dress.json")["energies"].items():
        assert energy == pytest.approx(ATOM_ENERGIES[element], abs=2)


def test_a_sources_weight_reaches_the_batches_of_its_structures(mixed, monkeypatch):
    train = parts_of(plan_of(mixed, monkeypatch), Job("train", ("small", "0")))["train"]
    dress = Dress.from_json(mixed.json(f"{DATASET}/dress.json"))
    batch = Batcher(train.cache, dress, train.weights)(train.rows, Shape(len(train), 999, 9999))
    ids = train.cache.catalogue.ids[train.rows]
    assert batch.weights.tolist() == [3 if name.startswith(b"b.xyz") else 1 for name in ids]


def second(**settings):
    return {"source": ["data", {"path": "b.xyz", "units": {"energy": "Ha"}, **settings}]}


@pytest.mark.parametrize(
    ("changes", "first_to_rerun"),
    [
        (second(weight=3), None),
        (second(weight=2), "train"),
        ({"filter": {"max_force": 9}}, "split"),
        ({"split": {"group_by": "formula"}}, "split"),
        ({"split": {"group_by": "batch"}}, "decode"),
        (second(weight=3, ignore="forces"), "decode"),
        (second(weight=3, keys={"energy": "dft_energy"}), "decode"),
        ({"cell": [9, 9, 9]}, "decode"),
        ({"on_error": "refuse"}, "decode"),
    ],
)
def test_a_setting_reruns_from_the_stage_that_uses_it(mixed, monkeypatch, changes, first_to_rerun):
    before, after = plan_of(mixed, monkeypatch), plan_of(mixed, monkeypatch, **changes)
    jobs = before.history_of(Job("report"))
    changed = [job.stage for job in jobs if before.key(job) != after.key(job)]
    assert [*changed, None][0] == first_to_rerun
    assert ("cache" in changed) == (first_to_rerun == "decode")
