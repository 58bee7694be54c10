"""An npz file gives its arrays in eV and Å, or a clear refusal. It never runs a pickle."""

import gzip
import io
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from potflow.errors import PotflowError
from potflow.io.labels import Labels
from potflow.io.reading import read_frames
from potflow.io.sources import SourceFile
from potflow.units import unit_size
from samples import put, read, reference, refusal, tar_bytes, warnings_in
from spoiling import structures_of

KCAL_PER_MOL = 0.04336410
EV = {"energy": "eV"}
RNG = np.random.default_rng(0)
Z, R, E, F = np.array([8, 1, 1]), RNG.random((4, 3, 3)), RNG.random(4), RNG.random((4, 3, 3))
BARE = {"z": Z, "R": R, "E": E[:, None], "F": F}
MD17 = BARE | {"theory": np.array(b"PBE"), "name": np.array(b"water")}
SGDML = MD17 | {"e_unit": "Hartree", "r_unit": b"Bohr", "E_min": E.min(), "F_mean": F.mean()}
CELL = np.array([[5.0, 0, 0], [1, 6, 0], [2, 3, 7]])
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
        (MD17, {}, KCAL_PER_MOL, 1),
        (MD17, EV, 1, 1),
        (SGDML, {}, 27.211386, 0.52917721),
        (PLAIN, {"energy": "Ha", "length": "bohr"}, 27.211386, 0.52917721),
    ],
)
def test_each_layout_comes_out_in_ev_and_angstrom(arrays, units, energy, length, caplog):
    structures = read(npz(arrays), units=units)
    assert [s.id for s in structures] == [f"a.npz@{n}" for n in range(4)]
    assert_array_equal([s.numbers for s in structures], [Z] * 4)
    assert_allclose([s.positions for s in structures], R * length, rtol=1e-6)
    assert_allclose([s.energy for s in structures], E * energy, rtol=1e-6)
    assert_allclose([s.forces for s in structures], F * energy / length, rtol=1e-6)
    assert not any(s.pbc.any() or s.stress is not None for s in structures)
    assert not [m for m in caplog.messages if "key" in m]


def test_published_aspirin_has_its_revised_labels():
    structures = read(reference("rmd17/rmd17_aspirin_train_01.npz"))
    first, unit = structures[0], unit_size("energy", "kcal/mol")
    assert (len(structures), len(first.numbers)) == (1000, 21)
    assert first.energy / unit == pytest.approx(-406273.7455991767, abs=1e-8)
    assert first.forces[0, 0] / unit == pytest.approx(-24.489554, abs=1e-6)


@pytest.mark.parametrize("units", [EV, {"length": "bohr"}, {"forces": "eV/A"}])
def test_the_units_of_rmd17_hold_against_the_config(units, caplog):
    first, *_ = read(npz(RMD17), units=units)
    assert first.energy == pytest.approx(E[0] * KCAL_PER_MOL)
    assert_allclose(first.forces, F[0] * KCAL_PER_MOL, rtol=1e-6)
    assert "rMD17 states its" in caplog.text


@pytest.mark.parametrize("units", [{}, {"length": "angstrom"}, {"forces": "eV/A"}])
@pytest.mark.parametrize(
    "arrays",
    [BARE | {"cell": CELL}, BARE | {"F": None}, {"numbers": Z, "positions": R, "energy": E}],
)
def test_the_units_of_other_files_are_never_guessed(arrays, units):
    assert "`units: {energy: kcal/mol}`" in refusal(npz(arrays), units=units)


@pytest.mark.parametrize("ignore", [[], ["energy"]])
@pytest.mark.parametrize("arrays", [BARE, PLAIN])
def test_the_keys_of_md17_mean_kcal_per_mol_with_a_warning_until_it_is_given(
    arrays, ignore, caplog
):
    structures = read(npz(arrays), ignore=ignore)
    assert_allclose([s.forces for s in structures], F * KCAL_PER_MOL, rtol=1e-6)
    assert any("`units: {energy: kcal/mol}`" in warning for warning in warnings_in(caplog))
    caplog.clear()
    assert_array_equal([s.forces for s in read("a.npz", ignore=ignore, units=EV)], F)
    assert "does not state" not in caplog.text


@pytest.mark.parametrize("key", ["energy_unit", "EnergyUnit"])
def test_an_array_may_state_the_unit(key):
    assert [s.energy for s in read(npz(BARE, **{key: "eV"}))] == E.tolist()


def test_positions_alone_can_be_read_for_prediction_without_units():
    structures = structures_of(npz({"z": Z, "R": R}), labels=Labels(required=False))
    assert_array_equal([s.positions for s in structures], R)
    assert all(s.energy is None and s.forces is None for s in structures)


def test_keys_choose_other_arrays():
    first, *_ = read(npz(RMD17), keys={"energy": "old_energies", "forces": "old_forces"})
    assert first.energy == pytest.approx((E[0] + 1) * KCAL_PER_MOL)
    assert_allclose(first.forces, (F[0] + 1) * KCAL_PER_MOL, rtol=1e-6)


@pytest.mark.parametrize("label", ["energy", "forces", "stress", "virial"])
def test_a_named_array_that_is_not_there_is_refused(label):
    assert "`typo`" in refusal(npz(RMD17), keys={label: "typo"})


def test_keys_may_name_an_array_that_looks_like_no_label():
    path = npz(BARE, E=None, F=None, y=E, dy=F)
    structures = read(path, keys={"energy": "y", "forces": "dy"}, units=EV)
    assert_array_equal([s.energy for s in structures], E)
    assert_array_equal([s.forces for s in structures], F)


def test_either_label_may_be_absent(caplog):
    assert [s.forces for s in read(npz(MD17, F=None), units=EV)] == [None] * 4
    assert [s.energy for s in read(npz(MD17, E=None), units={"forces": "eV/A"})] == [None] * 4
    assert "4 of 4 structures have no energy" in caplog.text


def test_the_only_forces_are_used_under_any_name(caplog):
    assert_array_equal([s.forces for s in read(npz(MD17, F=None, F_ccsd=F), units=EV)], F)
    assert "`F_ccsd` gives the forces" in caplog.text


def test_forces_of_only_some_frames_are_not_dropped_in_silence(caplog):
    assert read(npz(MD17, F=None, F_ccsd=F[:2]))[0].forces is None
    assert any("`F_ccsd` has shape (2, 3, 3)" in message for message in warnings_in(caplog))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"z": None, "kinds": Z}, "Arrays found: R, E, F, theory, name, kinds"),
        ({"E": None, "E_ccsd": E, "E_mp2": E}, "`keys: {energy: E_ccsd}`"),
        ({"E": None, "F": None}, "no energy"),
        ({"z": np.array([8, 1, 0])}, "0 is not an element"),
        ({"z": np.array([8, 1, 1.5])}, "1.5 is not an element"),
        ({"E": E + 1j}, "`E` is not a plain array of real numbers"),
        ({"R": R[:, :2]}, "`z` has shape (3,), not (2,) or (4, 2)"),
        ({"lattice_vectors": CELL}, "has `lattice_vectors`, but no `cell`"),
        ({"cell": CELL, "box": CELL}, "two cells"),
        ({"pbc": True}, "it is periodic, but its cell lacks"),
        ({"R": R[:0]}, "holds no frame"),
        ({"E": E[:3]}, "`E` has shape (3,), not (4,)"),
        ({"F": F[:3]}, "`F` has shape (3, 3, 3), not (4, 3, 3)"),
    ],
)
def test_unfit_arrays_are_refused_with_the_cause(changes, cause):
    message = refusal(npz(MD17, **changes), units=EV)
    assert message.startswith(("a.npz: ", "a.npz, frame 0: "))
    assert cause in message


@pytest.mark.parametrize("name", ["coords", "energies", "forces"])
def test_a_frame_with_nan_is_refused_and_can_be_excluded(name):
    spoilt = RMD17[name].copy()
    spoilt[2] = np.nan
    assert refusal(npz(RMD17, **{name: spoilt})).startswith("a.npz, frame 2: NaN")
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
        with pytest.raises(PotflowError, match=r"a\.npz: cut short or damaged"):
            structures_of(put("a.npz", whole[:size]), labels=Labels())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_changed_byte_is_refused_or_changes_nothing(save):
    def labels_in(content):
        return [
            (s.positions, s.energy, s.forces)
            for s in structures_of(put("a.npz", content), labels=labels)
        ]

    labels, whole = Labels(units=EV), npz_bytes(PLAIN, save)
    expected, directory, refused = labels_in(whole), whole.index(b"PK\x01\x02"), 0
    for place in [*range(0, directory, 23), *range(directory, len(whole), 2)]:
        changed = bytearray(whole)
        changed[place] ^= 1
        try:
            np.testing.assert_equal(labels_in(bytes(changed)), expected)
        except PotflowError:
            refused += 1
    assert refused > 80


@pytest.mark.parametrize("order", [False, True])
@pytest.mark.parametrize("shape", [(10**15, 3, 3), (4, 10**7, 3), (4, 10**12, 3), (3, 3, 3)])
def test_a_header_that_claims_another_shape_allocates_nothing(shape, order):
    path = npz({"z": Z})
    with zipfile.ZipFile(path, "a") as archive, archive.open("R.npy", "w") as stream:
        header = {"descr": "<f8", "fortran_order": order, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        stream.write(R.tobytes())
    tracemalloc.start()
    try:
        with pytest.raises(PotflowError, match=r"a\.npz.*(shape|atoms)"):
            structures_of(path, labels=Labels(required=False))
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_file():
    path = npz({"z": np.ones(2000, int), "R": np.zeros((600, 2000, 3))})
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_frames([SourceFile(path, "a.npz")], 1, print)) == 600
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(8))
def test_arrays_of_any_type_and_order_come_back(seed, monkeypatch):
    monkeypatch.setattr("potflow.io.formats.npy.BUFFER_BYTES", 200)
    monkeypatch.setattr("potflow.io.formats.npy._TRANSPOSED_BLOCK_BYTES", 200)
    rng = np.random.default_rng(seed)
    frames, atoms = rng.integers(1, 10, 2)
    shapes = {"positions": (atoms, 3), "energy": (), "forces": (atoms, 3), "stress": (6,)}
    arrays = {key: rng.normal(size=(frames, *shape)) for key, shape in shapes.items()}
    arrays["cell"] = CELL + rng.random((frames, 3, 3))
    arrays = {
        key: array.astype(rng.choice(["<f8", ">f8", "<f4"]), order=rng.choice(["C", "F"]))
        for key, array in arrays.items()
    }
    arrays["numbers"] = rng.integers(1, 90, (frames, atoms))
    content = npz_bytes(arrays, np.savez_compressed if seed % 2 else np.savez)
    structures = structures_of(put("a.npz", content), labels=Labels(units=EV))
    for key, array in arrays.items():
        assert_array_equal([getattr(s, key) for s in structures], array)


def test_files_are_found_in_a_folder_and_in_a_tar_and_can_be_excluded_by_name():
    content = npz_bytes(RMD17)
    for name in ("d/a.npz", "d/bad.npz"):
        put(name, content)
    put("d/b.tar.gz", gzip.compress(tar_bytes({"in/c.npz": content})))
    put("d/d.NPZ.gz", gzip.compress(content))
    with zipfile.ZipFile("d/e.zip", "w") as archive:
        archive.writestr("f.npz", content)
    structures = read("d", exclude=[put("list.txt", "bad.npz\n")])
    files = ["d/a.npz", "d/b.tar.gz/in/c.npz", "d/d.NPZ.gz", "d/e.zip/f.npz"]
    assert [s.id for s in structures[::4]] == [f"{file}@0" for file in files]
    assert_allclose([s.energy for s in structures], np.tile(E, 4) * KCAL_PER_MOL, rtol=1e-6)


@pytest.mark.parametrize(
    ("arrays", "cell"),
    [
        (MD17, {"lattice": CELL.T}),
        (PLAIN, {"lattice": CELL}),
        (BARE, {"Cell": CELL}),
        (BARE, {"box": np.tile(CELL.ravel(), (4, 1))}),
    ],
)
def test_a_cell_has_its_vectors_in_rows_except_in_sgdml(arrays, cell):
    structures = read(npz(arrays, **cell), units=EV)
    assert_array_equal([s.cell for s in structures], [CELL] * 4)
    assert all(s.pbc.all() for s in structures)


def test_a_skewed_lattice_that_may_or_may_not_be_sgdmls_is_refused():
    assert "Save it as `cell`" in refusal(npz(BARE, lattice=CELL), units=EV)
    assert read(npz(BARE, lattice=5 * np.eye(3)), units=EV)[0].pbc.all()
