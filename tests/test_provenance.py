"""Results tell what they rest on, `verify` checks it, and the resolved config repeats them."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

from potflow.cli import main
from potflow.config_file import check_config, read_yaml
from potflow.pipeline.layout import Job
from potflow.pipeline.planning import make_plan
from potflow.pipeline.provenance import write_resolved_config
from project import Project, write_molecules

RUN = "results/runs/small/seed-0"
LINKS = ["sources", "files", "config", "split", "training", "metrics", "predictions", "summary"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """With its results behind a link, on another file system if there is one."""
    project = Project(tmp_path_factory.mktemp("finished"))
    write_molecules(project / "other.xyz", 5, seed=1)
    project.dataset["test_sets"] = {"other": "other.xyz"}
    project.training = {"steps": 20, "batch_size": 16, "optimizer": "adam"}
    project.training["stage_to_tmpdir"] = True
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    ) as scratch:
        (project / "results").symlink_to(scratch)
        project.run("--cores", "1")
        yield project


@pytest.fixture
def project(finished, tmp_path, uncompiled):
    return finished.copy_to(tmp_path / "moved")


def verify(project, results="results"):
    """The state of each link, and all that was said."""
    result = CliRunner().invoke(main, ["verify", str(project / results)])
    states = dict(
        re.findall(r"^small, seed 0: (\w+): (ok|BROKEN|not checked):", result.stdout, re.M)
    )
    assert result.exit_code == ("BROKEN" in states.values()), (result.output, result.exception)
    return states, result.output


def broken(project):
    return [link for link, state in verify(project)[0].items() if state == "BROKEN"]


def edit(path, old, new):
    text, count = re.subn(old, new, path.read_text(), count=1, flags=re.MULTILINE)
    assert count
    path.write_text(text)


def forget_checksums(project):
    """As the first release wrote it."""
    provenance = project.json(f"{RUN}/provenance.json")
    for key in ("files", "split", "stages", "evaluation"):
        del provenance[key]
    (project / RUN / "provenance.json").write_text(json.dumps(provenance))
    (project / "results/config.yaml").unlink()


@pytest.mark.slow
class TestAFinishedRun:
    def test_provenance_and_report_name_sources_split_model_code_and_hardware(self, finished):
        provenance = finished.json(f"{RUN}/provenance.json")
        page = (finished / "results/report.html").read_text()
        recorded = provenance["data"]["source"]["files"]
        recorded |= {f"results/{name}": sha256 for name, sha256 in provenance["files"].items()}
        for name in ("data/a.xyz", "results/datasets/toy/split.csv", f"{RUN}/model/weights.npz"):
            sha256 = hashlib.sha256((finished / name).read_bytes()).hexdigest()
            assert recorded[name] == sha256 and sha256[:16] in page
        assert provenance["software"]["packages"]["numpy"] == np.__version__
        assert provenance["software"]["code_sha256"][:16] in page
        assert provenance["evaluation"]["hardware"]["threads"] == 1

    def test_every_link_holds_and_nothing_is_written(self, project):
        def everything():
            return {path: path.stat().st_mtime_ns for path in project.folder.rglob("*")}

        before = everything()
        states, said = verify(project)
        assert states == dict.fromkeys(LINKS, "ok") and "warning" not in said
        assert everything() == before

    @pytest.mark.parametrize(
        ("name", "old", "new", "links"),
        [
            ("data/a.xyz", "energy=-", "energy=-1", ["sources"]),
            ("results/datasets/toy/split.csv", ",test,", ",train,", ["files"]),
            (f"{RUN}/metrics.json", r'_mae": ', '_mae": 1', ["files", "metrics", "summary"]),
            (f"{RUN}/predictions.csv", r",-(?=[\d.]+$)", ",-1", ["files", "predictions"]),
            (f"{RUN}/provenance.json", '"steps": 20', '"steps": 9000', ["config", "training"]),
            ("results/config.yaml", "depth: 1", "depth: 2", ["config"]),
            ("results/summary.csv", "toy,80,", "toy,81,", ["summary"]),
            (f"{RUN}/provenance.json", '"run"', '"ruin"', ["results"]),
        ],
    )
    def test_an_edit_breaks_the_links_that_it_touches(self, project, name, old, new, links):
        edit(project / name, old, new)
        assert broken(project) == links

    def test_a_file_that_was_added_to_a_source_folder_is_named(self, project):
        write_molecules(project / "data/b.xyz", 1)
        assert "sources: BROKEN: data/b.xyz has been added" in verify(project)[1]

    def test_without_checksums_other_weights_and_another_split_still_show(self, project):
        forget_checksums(project)
        assert verify(project)[0] == dict.fromkeys(LINKS, "ok") | {"files": "not checked"}
        path = project / RUN / "model/weights.npz"
        np.savez(path, **{name: 1.1 * array for name, array in np.load(path).items()})
        edit(project / "results/datasets/toy/split.csv", ",test,", ",train,")
        assert broken(project) == ["split", "metrics", "predictions"]

    def test_either_the_sources_or_the_caches_are_enough_to_recompute(self, project):
        (project / "data").rename(project / "away")
        (project / "results").rename(project / "renamed")
        states, said = verify(project, "renamed")
        assert (states["sources"], states["metrics"]) == ("not checked", "ok")
        assert "warning: " in said and "data/a.xyz" in said
        shutil.rmtree(project / "renamed/datasets")
        assert "cannot be recomputed" in verify(project, "renamed")[1]
        (project / "away").rename(project / "data")
        assert verify(project, "renamed")[0] == dict.fromkeys(LINKS, "ok")

    def test_staged_curves_are_copied_back(self, finished):
        (curves,) = (finished / RUN).glob("tensorboard/*/events.*")
        assert b"validation_loss" in curves.read_bytes()

    @pytest.mark.beyond_ci
    def test_the_resolved_config_repeats_the_run_elsewhere_and_on_more_cores(
        self, finished, tmp_path
    ):
        again = Project(tmp_path)
        shutil.copy(finished / "other.xyz", tmp_path)
        shutil.copy(finished / "results/config.yaml", tmp_path / "resolved.yaml")
        command = [*again.command()[:-1], "resolved.yaml", "--cores", "2", "--until", "evaluate"]
        status, text = again.call(command)
        assert status == 0, text
        name = f"{RUN}/predictions.csv"
        assert (again / name).read_bytes() == (finished / name).read_bytes()


def test_a_folder_without_results_is_refused(tmp_path):
    result = CliRunner().invoke(main, ["verify", str(tmp_path)])
    assert result.exit_code == 1 and "holds no evaluated run" in result.stderr


EVERY_KIND_OF_SETTING = """
datasets:
  "1.10":
    source:
      - data
      - {path: b.xyz, weight: 2, keys: {virial: W}, units: {energy: Ha}, ignore: forces, cell: 9}
      - {urls: ["http://me:secret@127.0.0.1:1/c.xyz?token=secret"], sha256: "%s"}
    exclude: list.txt
    keys: {stress: S}
    cell: none
    on_error: skip
    filter: {max_force: 1e2}
    split: {train: 1.0, group_by: batch, seed: 010}
    dress: {H: -13.6, C: -1e3}
    validation_set: b.xyz
    test_sets: {far: "*.xyz"}
  atoms: {source: data, dress: {source: b.xyz}, split: {test: 1, tail: true}}
runs:
  one:
    dataset: "1.10"
    seeds: [3, 1]
    model: {name: pinet2, rank: 5}
    training: {learning_rate: 1e-5, precision: float64, patience: 3, debug: {eager: true}}
  two: {dataset: atoms}
""" % ("1" * 64)


def test_the_resolved_config_gives_every_job_the_same_key(tmp_path, monkeypatch):
    def plan_of(name):
        return make_plan(check_config(read_yaml(Path(name)), name))

    monkeypatch.chdir(Project(tmp_path).folder)
    write_molecules(Path("b.xyz"), 2)
    Path("list.txt").write_text("b.xyz@0\n")
    Path("given.yaml").write_text(EVERY_KIND_OF_SETTING)
    given = plan_of("given.yaml")
    write_resolved_config(Path("resolved.yaml"), given, [])
    assert plan_of("resolved.yaml").key(Job("report")) == given.key(Job("report"))
    text = Path("resolved.yaml").read_text()
    assert "secret" not in text
    pinned = yaml.safe_load(text)["datasets"]["1.10"]["source"][1]["sha256"]
    assert pinned == hashlib.sha256(Path("b.xyz").read_bytes()).hexdigest()
