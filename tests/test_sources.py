"""Paths, globs and folders give each file once, under a name that lasts."""

from pathlib import Path

import pytest

from potflow.config import Source
from potflow.errors import PotflowError
from potflow.io.sources import download_name, find_files
from samples import dimer_text, put, read, refusal, tar_bytes


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def touch(*paths):
    for path in paths:
        put(path, "")


def names(*sources, **options):
    return [file.name for file in find_files([Source(path=s) for s in sources], **options)]


def test_a_folder_stands_for_the_data_files_below_it():
    touch("d/b.xyz", "d/sub/a.EXTXYZ.gz", "d/c.tar.bz2", "d/README.md", "d/.old/x.xyz", "d/empty")
    put("d/table.csv", "step,energy")
    put("d/no_suffix", dimer_text())
    put("d/b.xyz.bak", dimer_text())
    passed_over = []
    found = names("d", passed_over=passed_over.append)
    assert found == ["d/b.xyz", "d/c.tar.bz2", "d/no_suffix", "d/sub/a.EXTXYZ.gz"]
    assert passed_over == ["d/b.xyz.bak", "d/table.csv"]


def test_a_file_has_one_name_however_and_however_often_it_is_given():
    touch("d/a.xyz")
    spellings = ["d", "d/", "./d/a.xyz", "d/*.xyz", "**/a.xyz", "../project/d", f"{Path.cwd()}/d"]
    assert [names(spelling) for spelling in spellings] == [["d/a.xyz"]] * len(spellings)
    assert names(*spellings) == ["d/a.xyz"]


def test_a_file_named_outright_is_taken_whatever_its_name():
    touch("run[1].dat", "run1.dat")
    assert names("run[1].dat") == ["run[1].dat"]


@pytest.mark.parametrize("source", ["my runs [2]", "my runs [2]/*.xyz", "my runs [2]/a (1).xyz"])
def test_spaces_and_brackets_in_a_path_are_no_pattern(source):
    touch("my runs [2]/a (1).xyz", "my runs 2/other.xyz")
    assert names(source) == ["my runs [2]/a (1).xyz"]


@pytest.mark.parametrize("other", ["README.md", "LICENSE", "job.sh", "a.xyz~", "a.xyz.bak"])
def test_a_glob_of_everything_takes_neither_notes_nor_backups(other):
    put("d/a.xyz", dimer_text())
    put(f"d/{other}", dimer_text() if other.startswith("a.xyz") else "words")
    assert names("d/*") == ["d/a.xyz"]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    touch(tmp_path / "home/data/a.xyz")
    assert names("~/data/*.xyz") == ["data/a.xyz"]


def test_names_outlast_a_move_of_the_project(tmp_path, monkeypatch):
    touch("a.xyz", "../store/b.xyz")
    sources = ("a.xyz", str(tmp_path / "store"))
    before = names(*sources)
    (tmp_path / "deeper").mkdir()
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "deeper/moved"))
    assert names(*sources) == before == ["a.xyz", "store/b.xyz"]


def test_files_outside_the_project_never_share_a_name():
    touch("d/a.xyz", "../x/d/a.xyz", "../y/d/a.xyz")
    assert names("d", "../x", "../y") == ["d/a.xyz", "x/d/a.xyz", "y/d/a.xyz"]


def test_linked_folders_are_followed_but_not_in_circles():
    touch("../store/a.xyz")
    Path("d").mkdir()
    Path("d/linked").symlink_to("../../store")
    Path("d/circle").symlink_to(".")
    assert names("d") == ["d/linked/a.xyz"]


@pytest.mark.parametrize("source", ["d", "d/*.xyz", "d/b.xyz"])
def test_a_link_to_nothing_is_refused(source):
    touch("d/a.xyz")
    Path("d/b.xyz").symlink_to("gone.xyz")
    with pytest.raises(PotflowError, match=r"d/b\.xyz: a link to nothing"):
        names(source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [("a.xyz", "no such file"), ("d/*.xyz", "nothing matches"), ("d", "holds no file")],
)
def test_a_source_that_gives_nothing_is_refused(source, cause):
    touch("d/README")
    with pytest.raises(PotflowError, match=cause):
        names(source)


def test_a_checksum_holds_even_if_its_file_is_also_in_a_listed_folder():
    touch("d/a.xyz")
    (file,) = find_files([Source(path="d"), Source(path="d/a.xyz", sha256="a" * 64)])
    assert file.source.sha256 == "a" * 64


def test_a_checksum_belongs_to_one_file_and_a_file_has_one():
    touch("d/a.xyz", "d/b.xyz")
    with pytest.raises(PotflowError, match="one sha256 for 2 files"):
        find_files([Source(path="d", sha256="a" * 64)])
    with pytest.raises(PotflowError, match="two sha256"):
        find_files([Source(path="d/a.xyz", sha256=digit * 64) for digit in "ab"])


def test_a_download_is_known_by_its_checksum_and_else_by_its_address():
    def name(file, sha256=None):
        return download_name(Source(urls=[f"http://localhost/{file}"], sha256=sha256))

    assert name("a", "f" * 64) == name("mirror", "F" * 64) != name("a", "e" * 64)
    assert name("a") != name("b")


@pytest.mark.parametrize("name", ["b.db", "b.h5", "b.HDF5", "input.data"])
@pytest.mark.parametrize("source", ["d", "d/*", "d.tar"])
def test_an_empty_file_that_is_named_as_data_is_refused(name, source):
    files = {"d/a.xyz": dimer_text(), "d/Thumbs.db": "", "d/vaspout.h5": "", f"d/{name}": ""}
    for path, content in (files | {"d.tar": tar_bytes(files)}).items():
        put(path, content)
    assert f"{name}: empty" in refusal(source)
    assert len(read(source, on_error="skip")) == 1


def test_a_glob_of_everything_is_as_its_folder():
    put("run/a.xyz", dimer_text())
    put("run/vasp.out", " running on 4 total cores")
    put("run/table.csv", "step,energy")
    passed_over = []
    assert names("run/*", passed_over=passed_over.append) == ["run/a.xyz"]
    assert passed_over == ["run/table.csv"]
    assert names("run/*.csv") == ["run/table.csv"]
