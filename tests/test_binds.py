"""A container is given the folders that a job's paths lead through, and no more."""

from pathlib import Path

import pytest

from potflow.errors import PotflowError
from potflow.pipeline.binds import binds_for


@pytest.fixture
def bound(tmp_path):
    def binds(*paths, files=(), links=()):
        for name in ["project/config.yaml", *files]:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        for name, target in dict(links).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).symlink_to(target.replace("~", str(tmp_path)))
        given = [Path(path.replace("~", str(tmp_path))) for path in paths]
        return [str(b).replace(str(tmp_path), "~") for b in binds_for(given, tmp_path / "project")]

    return binds


def test_what_is_in_the_project_or_not_there_yet_needs_none(bound):
    assert bound("data/a.xyz", "results", "~/absent", files=["project/data/a.xyz"]) == []


def test_files_outside_are_bound_by_their_outermost_folder(bound):
    files = ["a/1.xyz", "a/deep/2.xyz", "a-b/3.xyz"]
    assert bound("../a/1.xyz", "~/a/deep/2.xyz", "~/a-b/3.xyz", files=files) == ["~/a", "~/a-b"]


def test_link_to_a_scratch_that_is_itself_a_link_is_bound_by_both_names(bound):
    links = {"project/results": "~/scratch/me", "scratch": "lustre"}
    found = bound("results", files=["lustre/me/report.html"], links=links)
    assert found == ["~/lustre/me", "~/lustre/me:~/scratch/me"]


def test_each_step_of_a_chain_of_linked_files_is_bound(bound):
    links = {"project/a.xyz": "../picked/a.xyz", "picked/a.xyz": "../store/a.xyz"}
    assert bound("a.xyz", files=["store/a.xyz"], links=links) == ["~/picked", "~/store"]


def test_link_to_itself_is_not_followed_for_ever(bound):
    assert bound("results", links={"project/results": "results"}) == []


def test_many_folders_become_the_one_that_holds_them(bound):
    files = [f"calculations/{number}/relaxed/OUTCAR" for number in range(40)]
    assert bound(*(f"../{name}" for name in files), files=files) == ["~/calculations"]


def test_folder_with_a_colon_is_bound_through_the_one_above(bound):
    assert bound("../md/12:30/a.xyz", files=["md/12:30/a.xyz"]) == ["~/md"]


def test_folder_that_no_bind_can_name_is_refused(bound):
    with pytest.raises(PotflowError, match="a,b: Apptainer cannot bind"):
        bound("~/short/a.xyz", files=["a,b/a.xyz"], links={"short": "a,b"})
