"""An npz file gives its arrays in eV and Å, or a clear refusal. It never runs a pickle."""

import gzip
import io
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from potflow.config import Keys, Units
from potflow.errors import PotflowError
from potflow.io.labels import Labels
from potflow.io.reading import parse, read_frames
from potflow.io.sources import SourceFile
from samples import put, read, reference, refusal, tar_bytes

KCAL_PER_MOL = 0.04336410
EV = {"energy": "eV"}
RNG = np.random.default_rng(0)
Z, R, E, F = np.array([8, 1, 1]), RNG.random((4, 3, 3)), RNG.random(4), RNG.random((4, 3, 3))
MD17 = {"z": Z, "R": R, "E": E[:, None], "F": F, "theory": np.array(b"PBE")}
PLAIN = {"nuclear_charges": Z, "coords": R, "energies": E, "forces": F}
RMD17 = PLAIN | {"old_energies": E + 1, "old_forces": F + 1}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def npz_bytes(arrays, save=np.savez, **changes):
    stream = io.BytesIO()
    save(stream, **{name: a for name, a in (arrays | changes).items() if a is not None})
    return stream.getvalue()


def npz(arrays, **changes):
    return put("a.npz", npz_bytes(arrays, **changes))


@pytest.mark.parametrize(
    ("arrays", "units", "energy", "length"),
    [
        (RMD17, {}, KCAL_PER_MOL, 1),
        (RMD17, {"energy": "kcal/mol"}, KCAL_PER_MOL, 1),
        (RMD17, {"length": "angstrom"}, KCAL_PER_MOL, 1),
        (MD17, {"energy": "kcal/mol"}, KCAL_PER_MOL, 1),
        (PLAIN, {"energy": "Ha", "length": "bohr"}, 27.211386, 0.52917721),
    ],
)
def test_both_layouts_come_out_in_ev_and_angstrom(arrays, units, energy, length, caplog):
    structures = read(npz(arrays), units=units)
    assert [s.id for s in structures] == [f"a.npz@{n}" for n in range(4)]
    assert_array_equal([s.numbers for s in structures], [Z] * 4)
    assert_allclose([s.positions for s in structures], R * length, rtol=1e-6)
    assert_allclose([s.energy for s in structures], E * energy, rtol=1e-6)
    assert_allclose([s.forces for s in structures], F * energy / length, rtol=1e-6)
    assert not any(s.pbc.any() or s.stress is not None for s in structures)
    assert not caplog.messages


def test_published_aspirin_has_its_revised_labels():
    structures = read(reference("rmd17/rmd17_aspirin_train_01.npz"))
    first, unit = structures[0], Units(energy="kcal/mol").sizes()["energy"]
    assert (len(structures), len(first.numbers)) == (1000, 21)
    assert first.energy / unit == pytest.approx(-406273.7455991767, abs=1e-8)
    assert first.forces[0, 0] / unit == pytest.approx(-24.489554, abs=1e-6)


@pytest.mark.parametrize("units", [EV, {"length": "bohr"}, {"forces": "eV/A"}])
def test_the_units_of_rmd17_cannot_be_contradicted(units):
    assert "rMD17 is in kcal/mol" in refusal(npz(RMD17), units=units)


@pytest.mark.parametrize("units", [{}, {"length": "angstrom"}, {"forces": "eV/A"}])
def test_the_units_of_other_files_are_never_guessed(units):
    assert "`units: {energy: kcal/mol}`" in refusal(npz(MD17), units=units)


def test_positions_alone_can_be_read_for_prediction_without_units():
    labels = replace(Labels.of(Keys(), Units()), required=False)
    frames = read_frames(SourceFile(npz({"z": Z, "R": R}), "a.npz"), labels, 1, print)
    structures = [parse(frame, labels) for frame in frames]
    assert_array_equal([s.positions for s in structures], R)
    assert all(s.energy is None and s.forces is None for s in structures)


def test_keys_choose_other_arrays():
    first, *_ = read(npz(RMD17), keys={"energy": "old_energies", "forces": "old_forces"})
    assert first.energy == pytest.approx((E[0] + 1) * KCAL_PER_MOL)
    assert_allclose(first.forces, (F[0] + 1) * KCAL_PER_MOL, rtol=1e-6)


@pytest.mark.parametrize("label", ["energy", "forces", "stress", "virial"])
def test_a_named_array_that_is_not_there_is_refused(label):
    assert label in refusal(npz(RMD17), keys={label: "typo"})


def test_either_label_may_be_absent(caplog):
    assert [s.forces for s in read(npz(MD17, F=None), units=EV)] == [None] * 4
    assert not caplog.messages
    assert [s.energy for s in read(npz(MD17, E=None), units={"forces": "eV/A"})] == [None] * 4
    assert "4 of 4 structures have no energy" in caplog.text


def test_forces_under_another_name_are_warned_of(caplog):
    read(npz(MD17, F=None, F_ccsd=F), units=EV)
    (message,) = caplog.messages
    assert "`keys: {forces: F_ccsd}`" in message


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"z": None, "species": Z}, "Arrays found: R, E, F, theory, species"),
        ({"E": None, "E_ccsd": E}, "`keys: {energy: E_ccsd}`"),
        ({"E": None, "F": None}, "no array `E`"),
        ({"z": np.array([8, 1, 0])}, "must hold atomic numbers"),
        ({"z": np.array([8, 1, 1.5])}, "must hold atomic numbers"),
        ({"z": np.array(["O", "H", "H"])}, "`z` is not a plain array of real numbers"),
        ({"E": E + 1j}, "`E` is not a plain array of real numbers"),
        ({"R": R[:, :2]}, "`R` has shape (4, 2, 3), not (n, 3, 3)"),
        ({"R": R[:0]}, "holds no frame"),
        ({"E": E[:3]}, "`E` has shape (3,), not (4,)"),
        ({"F": F[:3]}, "`F` has shape (3, 3, 3), not (4, 3, 3)"),
    ],
)
def test_unfit_arrays_are_refused_with_the_cause(changes, cause):
    message = refusal(npz(MD17, **changes), units=EV)
    assert message.startswith("a.npz: ")
    assert cause in message


@pytest.mark.parametrize("name", ["coords", "energies", "forces"])
def test_a_frame_with_nan_is_refused_and_can_be_excluded(name):
    spoilt = RMD17[name].copy()
    spoilt[2] = np.nan
    assert refusal(npz(RMD17, **{name: spoilt})).startswith("a.npz@2: has NaN")
    kept = read("a.npz", exclude=[put("list.txt", "a.npz@2")])
    assert [s.id for s in kept] == ["a.npz@0", "a.npz@1", "a.npz@3"]


class LeavesATrace:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_pickled_array_is_never_loaded():
    pickled = np.array([LeavesATrace()] * 4)
    assert "`energies` is not a plain array" in refusal(npz(RMD17, energies=pickled))
    assert len(read(npz(RMD17, notes=pickled))) == 4
    assert not Path("unpickled").exists()


def test_a_file_cut_anywhere_is_refused():
    whole = npz_bytes(RMD17)
    for size in range(4, len(whole), 97):
        assert "not a whole npz file" in refusal(put("a.npz", whole[:size]))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_changed_byte_is_refused_or_changes_nothing(save):
    def labels_in(content):
        frames = read_frames(SourceFile(put("a.npz", content), "a.npz"), labels, 1, print)
        return [(s.positions, s.energy, s.forces) for s in (parse(f, labels) for f in frames)]

    labels, whole = Labels.of(Keys(), Units(**EV)), npz_bytes(PLAIN, save)
    expected, directory, refused = labels_in(whole), whole.index(b"PK\x01\x02"), 0
    for place in [*range(0, directory, 23), *range(directory, len(whole))]:
        changed = bytearray(whole)
        changed[place] ^= 1
        try:
            np.testing.assert_equal(labels_in(bytes(changed)), expected)
        except PotflowError:
            refused += 1
    assert refused > 100


def test_a_zip_of_other_files_is_refused_as_what_it_is():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.xyz", "1\nenergy=1\nH 0 0 0\n")
    assert "a zip archive, not an npz file" in refusal("a.zip")


def test_files_are_found_in_a_folder_and_in_a_tar_and_can_be_excluded_by_name():
    content = npz_bytes(RMD17)
    for name in ("d/a.npz", "d/bad.npz"):
        put(name, content)
    put("d/b.tar.gz", gzip.compress(tar_bytes({"in/c.npz": content})))
    structures = read("d", exclude=[put("list.txt", "bad.npz\n")])
    assert [s.id for s in structures[::4]] == ["d/a.npz@0", "d/b.tar.gz/in/c.npz@0"]
    assert_allclose([s.energy for s in structures], np.tile(E, 2) * KCAL_PER_MOL, rtol=1e-6)


@pytest.mark.parametrize("name", ["lattice", "Cell", "pbc"])
def test_periodic_frames_are_not_taken_for_a_molecule(name):
    assert f"has `{name}`" in refusal(npz(MD17, **{name: 5 * np.eye(3)}), units=EV)
