"""What the workflow says and leaves when its config, its data or a download is at fault."""

import hashlib
import sys

import pytest

from loopback import Answer, Loopback
from project import CLONE, Project, rules_in


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.extra["runs"] = {}
    return project


def test_misspelt_key_stops_before_any_job(tmp_path):
    project = Project(tmp_path)
    project.training["batchsize"] = 4
    text = project.refusal()
    assert "config.yaml: runs.small.training.batchsize: unknown key" in text
    assert "Did you mean `batch_size`?" in text
    assert not (project / "results").exists()


def test_missing_source_stops_before_any_job(project):
    project.dataset["test_sets"] = {"other": "absent.xyz"}
    assert "error: absent.xyz: no such file" in project.refusal()
    assert not (project / "results").exists()


def test_local_file_with_the_wrong_checksum_shows_both(project):
    project.dataset["source"] = {"path": "data/a.xyz", "sha256": "a" * 64}
    text = project.refusal()
    assert "a" * 64 in text
    assert hashlib.sha256((project / "data/a.xyz").read_bytes()).hexdigest() in text


def test_empty_config_does_not_run_the_demo(project):
    (project / "empty.yaml").write_text("{}")
    snakefile = ["--snakefile", CLONE / "Snakefile", "--configfile", "empty.yaml"]
    status, text = project.call([sys.executable, "-m", "snakemake", *snakefile, "--dry-run"])
    assert status != 0 and "empty.yaml" in text and "Traceback" not in text, text


def test_target_that_the_config_lacks_is_refused(project):
    assert "the config has no 'typo'" in project.refusal("results/runs/typo/seed-0/metrics.json")


def test_cause_of_a_failed_job_comes_last_and_nothing_is_left(project):
    source = project / "data/a.xyz"
    whole = source.read_text()
    source.write_text("".join(whole.splitlines(keepends=True)[:-1]))
    ending = project.refusal().splitlines()[-1]
    assert "error: data/a.xyz, frame 99" in ending
    assert not [path for path in (project / "results").rglob("*") if path.is_file()]

    source.write_text(whole)
    project.run()
    assert "Dataset toy" in (project / "results/report.html").read_text()


def test_download_takes_the_next_mirror_and_is_fetched_once(project):
    data = (project / "data/a.xyz").read_bytes()
    with Loopback() as server:
        broken = server.serve("/gone", Answer(status=404))
        working = server.serve("/a.xyz", data)
        sha256 = hashlib.sha256(data).hexdigest()
        project.dataset["source"] = {"urls": [broken, working], "sha256": sha256}
        assert "download" in rules_in(project.run())
        project.dataset["source"]["urls"] = [working]
        assert project.due() == set()
        assert server.paths == ["/gone", "/a.xyz"]
    assert project.json("results/receipts/decode/toy/source.json")["outcome"]["structures"] == 100

    (project / "downloads" / sha256[:16]).write_bytes(data[:-1])
    assert "Delete it, and the next run downloads it" in project.refusal("--forcerun", "decode")


def test_download_with_the_wrong_checksum_shows_both_and_leaves_nothing(project):
    with Loopback() as server:
        url = server.serve("/a.xyz", b"other bytes").replace("//", "//me:secret@")
        project.dataset["source"] = {"urls": [url], "sha256": "a" * 64}
        text = project.refusal()
    assert "a" * 64 in text and hashlib.sha256(b"other bytes").hexdigest() in text
    assert "secret" not in text
    assert not list(project.folder.glob("downloads/[!.]*"))


def test_adding_the_checksum_that_a_warning_gave_keeps_the_download_and_its_ids(project):
    data = (project / "data/a.xyz").read_bytes()
    sha256 = hashlib.sha256(data).hexdigest()
    with Loopback() as server:
        project.dataset["source"] = {"urls": [server.serve("/a.xyz", data)]}
        assert f"`sha256: {sha256}`" in project.run("--until", "split")
        before = (project / "results/datasets/toy/split.csv").read_text()
        project.dataset["source"]["sha256"] = sha256
        project.run("--until", "split")
        assert server.paths == ["/a.xyz"]
    assert (project / "results/datasets/toy/split.csv").read_text() == before


def test_working_directory_as_the_source_does_not_take_in_the_results(project):
    project.dataset["source"] = "."
    project.run("--until", "decode")
    assert project.due() == {"split", "dress", "report"}


def test_own_network_that_is_not_there_stops_before_any_job(tmp_path):
    project = Project(tmp_path)
    project.model = {"name": "absent:Network"}
    assert "error: the network `absent:Network` cannot be loaded" in project.refusal()
    assert not (project / "results").exists()
