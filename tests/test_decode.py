"""Decoding keeps every structure, under a lasting id, however the work is divided."""

from collections import Counter
from pathlib import Path

import pytest
from ase.build import bulk, molecule
from numpy.testing import assert_array_equal

from potflow.data.catalogue import Catalogue
from potflow.data.shards import read_tables
from potflow.data.table import Table
from potflow.errors import PotflowError
from samples import (
    DEMO,
    decode_sources,
    extxyz_text,
    labelled,
    molecules,
    put,
    rattled,
    read,
    refusal,
    structures_in,
    warnings_in,
)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr("potflow.data.intake.TASK_ATOMS", 20)


def test_the_demo_has_the_molecules_that_its_readme_counts():
    assert decode_sources(DEMO, threads=2)["structures"] == 4000
    catalogue = Catalogue.load(Path("decoded"))
    holding = (catalogue.counts_of([1, 6, 7, 8, 9]) > 0).sum(axis=0)
    assert holding.tolist() == [3998, 4000, 2523, 3378, 70]
    assert catalogue.ids[0].decode().endswith("qm9-demo.tar.bz2/dsgdb9nsd_000015.xyz@0")


def test_counts_tell_what_was_read_and_which_labels_it_has():
    frames = [*molecules(3), labelled(bulk("Si"), energy=-1, stress=[1, 2, 3, 4, 5, 6])]
    counts = decode_sources(put("a.xyz", extxyz_text(frames)), exclude=[put("x", "a.xyz@0")])
    keys = {(row["key"], row["unit"]): row["structures"] for row in counts.pop("keys")}
    assert (keys["energy", "eV"], keys["forces", "eV/Å"]) == (3, 2)
    assert counts == {
        "formats": {"extxyz": 3},
        "read": 4,
        "excluded": 1,
        "unconverged": 0,
        "skipped": 0,
        "structures": 3,
        "atoms": sum(map(len, frames[1:])),
        "with_energy": 3,
        "with_forces": 2,
        "with_stress": 1,
        "periodic": 1,
        "elements": ["H", "C", "O", "Si"],
        "isolated_atoms": {},
    }


def test_ids_stay_the_same_when_files_are_added():
    put("d/m.xyz", extxyz_text(molecules(3)))
    before = {s.id: s.energy for s in read("d")}
    for name in ("d/a.xyz", "d/sub/m.xyz", "e/m.xyz"):
        put(name, extxyz_text(molecules(2, seed=1)))
    after = {s.id: s.energy for s in read("e", "d")}
    assert list(before) == ["d/m.xyz@0", "d/m.xyz@1", "d/m.xyz@2"]
    assert before.items() < after.items()


def test_cores_and_shards_change_nothing(small_tasks):
    put("a.xyz", extxyz_text(molecules(80)))
    decode_sources("a.xyz", folder="one")
    decode_sources("a.xyz", folder="many", threads=2, shard_atoms=50)
    (one,), many = read_tables(Path("one")), list(read_tables(Path("many")))
    assert len(many) > 4
    for name, column in vars(Table.joined(many)).items():
        assert_array_equal(column, getattr(one, name))


def test_workers_pool_what_they_know_of_a_files_labels(small_tasks, caplog):
    frames = rattled(molecule("CH4"), 80)
    for atoms in frames:
        atoms.info["binding_energy"] = 1.0
        atoms.arrays["REF_forces"] = atoms.calc.results.pop("forces")
    for atoms in frames[:-1]:
        del atoms.calc.results["energy"]
    assert decode_sources(put("a.xyz", extxyz_text(frames)), threads=2)["with_energy"] == 1
    assert "79 of 80 structures have no energy" in warnings_in(caplog)[-1]
    assert caplog.text.count("`REF_forces` gives the forces") == 1


def test_the_catalogue_joins_shards_of_different_elements(small_tasks):
    frames = [*molecules(9), labelled(bulk("Si") * 3, energy=-1), labelled(bulk("Li"), energy=-2)]
    decode_sources(put("a.xyz", extxyz_text(frames)), shard_atoms=1)
    catalogue = Catalogue.load(Path("decoded"))
    for counts, atoms in zip(catalogue.counts, frames, strict=True):
        found = Counter(dict(zip(catalogue.elements, counts, strict=True)))
        assert +found == Counter(atoms.numbers)
    assert catalogue.energies.tolist() == [atoms.get_potential_energy() for atoms in frames]


def test_a_late_refusal_from_a_worker_keeps_its_words_and_leaves_no_shards(small_tasks):
    put("a.xyz", extxyz_text(molecules(80)) + "1\nenergy=1\nQ 0 0 0\n")
    message = refusal("a.xyz", threads=2, shard_atoms=50)
    assert message.startswith("a.xyz, frame 80 ")
    assert "'Q' is not an element" in message


def test_a_refusal_keeps_the_result_of_the_last_good_decoding():
    decode_sources(put("a.xyz", extxyz_text(molecules(3))))
    with pytest.raises(PotflowError):
        decode_sources(put("a.xyz", "spoilt"))
    assert len(structures_in()) == 3


def test_a_test_set_may_lack_the_forces_that_keys_names_but_the_source_may_not(caplog):
    put("a.xyz", "1\nenergy=-13.5\nH 0 0 0\n")
    assert "no frame has `dft_forces`" in refusal("a.xyz", keys={"forces": "dft_forces"})
    assert decode_sources("a.xyz", keys={"forces": "dft_forces"}, role="part")["structures"] == 1
    assert "no frame has `dft_forces`, so this set gets no error of forces" in caplog.text


def test_forces_under_a_second_name_in_a_joined_file_are_told(caplog):
    frame = "1\nProperties=species:S:1:pos:R:3:{}:R:3 energy=-13.5\nH 0 0 0 0 0 0\n"
    decode_sources(put("a.xyz", frame.format("forces") + frame.format("REF_forces")))
    assert "REF_forces" in caplog.text
