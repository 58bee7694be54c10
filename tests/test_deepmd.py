"""A DeePMD system gives its frames once, with each label on its own frame."""

import io
from codecs import BOM_UTF8

import ase.io
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from samples import put, read, reference, refusal, warnings_in
from spoiling import PACKINGS, alterations, cuts, packed, structures_of, values_or_none

TYPES = {"type.raw": b"0\n1\n1\n", "type_map.raw": b"O\nH\n"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def random_arrays(frames=4, atoms=3, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "coord": 4 * rng.random((frames, 3 * atoms)),
        "box": 5 * np.eye(3).ravel() + rng.random((frames, 9)),
        "energy": rng.normal(size=frames),
        "force": rng.normal(size=(frames, 3 * atoms)),
        "virial": rng.normal(size=(frames, 9)),
    }


ARRAYS = random_arrays()


def saved(array, save=np.save):
    stream = io.BytesIO()
    save(stream, array)
    return stream.getvalue()


def raw(arrays=ARRAYS):
    return {f"{key}.raw": saved(array, np.savetxt) for key, array in arrays.items()}


def sets(arrays=ARRAYS):
    return {
        f"set.00{number}/{key}.npy": saved(half)
        for key, array in arrays.items()
        for number, half in enumerate(np.array_split(array, 2))
    }


def system(files, folder="sys"):
    for name, content in (TYPES | files).items():
        if content is not None:
            put(f"{folder}/{name}", content)
    return folder


def assert_holds(structures, arrays=ARRAYS):
    assert_array_equal([s.positions.ravel() for s in structures], arrays["coord"])
    assert_array_equal([s.cell.ravel() for s in structures], arrays["box"])
    assert_array_equal([s.energy for s in structures], arrays["energy"])
    assert_array_equal([s.forces.ravel() for s in structures], arrays["force"])
    for own, virial in zip(structures, arrays["virial"].reshape(-1, 3, 3), strict=True):
        stress = -(virial + virial.T) / 2 / abs(np.linalg.det(own.cell))
        assert_allclose(own.stress, stress.ravel()[[0, 4, 8, 5, 2, 1]])
        assert own.pbc.all()


@pytest.mark.parametrize("how", PACKINGS)
@pytest.mark.parametrize("files", [raw(), sets(), raw() | sets()], ids=["raw", "sets", "both"])
def test_a_system_is_read_once_however_it_is_packed(files, how):
    source = packed(TYPES | files, how)
    structures = read(source)
    assert [s.id for s in structures] == [f"{source}@{n}" for n in range(4)]
    assert_array_equal([s.numbers for s in structures], [[8, 1, 1]] * 4)
    assert_holds(structures)


@pytest.mark.parametrize("seed", range(6))
def test_systems_of_any_size_come_back(seed):
    frames, atoms = np.random.default_rng(seed).integers(1, 5, 2)
    arrays = random_arrays(frames, atoms, seed)
    files = (raw if seed % 2 else sets)(arrays) | {"type.raw": b"1 " * atoms}
    assert_holds(read(system(files)), arrays)


@pytest.mark.parametrize("source", ["sys/type.raw", "sys/set.001/force.npy", "sys/set.000/*"])
def test_one_file_finds_the_rest(source):
    system(sets())
    system(raw(), "sys/other")
    structures = read(source)
    assert [s.id for s in structures] == [f"sys@{n}" for n in range(4)]
    assert_holds(structures)


def test_text_as_people_save_it_gives_the_same_numbers():
    files = {
        name: BOM_UTF8 + text.replace(b"\n", b"\r\n\r\n").replace(b" ", b"\t").replace(b"e", b"D")
        for name, text in (TYPES | raw()).items()
    }
    assert_holds(read(system({name: text.rstrip() for name, text in files.items()})))


def test_a_line_may_be_as_long_as_its_atoms_need(monkeypatch):
    monkeypatch.setattr("potflow.io.formats.deepmd_tables.MAX_LINE_BYTES", 10)
    assert_holds(read(system(raw())))
    assert "past the limit" in refusal(system({"coord.raw": b"1 " * 1000}))


def test_a_system_without_a_box_is_a_molecule_only_if_it_says_so():
    message = refusal(system(raw() | {"box.raw": None}))
    assert message.startswith("sys: has no box.raw")
    assert "`nopbc`" in message
    structures = read(system(raw() | {"nopbc": b""}))
    assert not any(s.pbc.any() or s.cell.any() or s.stress is not None for s in structures)


def test_a_set_that_lacks_a_label_gives_frames_without_it():
    structures = read(system(sets() | {"set.000/virial.npy": None, "set.001/force.npy": None}))
    assert [s.stress is None for s in structures] == [True, True, False, False]
    assert [s.forces is None for s in structures] == [False, False, True, True]


def test_mixed_types_hold_against_type_raw_and_virtual_atoms_are_dropped():
    types = np.array([[0, 1, 1], [1, -1, 0], [1, 1, -1], [0, 0, 0]])
    files = sets(ARRAYS | {"real_atom_types": types}) | {"type.raw": b"0 0 0"}
    structures = read(system(files))
    assert [s.numbers.tolist() for s in structures] == [[8, 1, 1], [1, 8], [1, 1], [8, 8, 8]]
    assert_array_equal(structures[1].positions, ARRAYS["coord"][1].reshape(3, 3)[::2])
    assert_array_equal(structures[1].forces, ARRAYS["force"][1].reshape(3, 3)[::2])
    lacking = system(files | {"set.001/real_atom_types.npy": None}, "b")
    assert "b/set.001: has no real_atom_types.npy" in refusal(lacking)


def test_raw_files_with_more_frames_than_the_sets_are_warned_of(caplog):
    assert len(read(system(raw(random_arrays(5)) | sets()))) == 4
    assert any("coord.raw has 5" in message for message in warnings_in(caplog))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"type_map.raw": None}, "sys: has no type_map.raw"),
        ({"type_map.raw": b"Type_0 Type_1"}, "in type_map.raw, 'Type_0' is not an element"),
        ({"type.raw": None}, "no type.raw was found"),
        ({"type.raw": b"1 2 2"}, "type.raw has type 2, but type_map.raw names 2"),
        ({"type.raw": b"0 -1 1"}, "type.raw has type -1"),
        ({"type.raw": b"0 1"}, "coord.npy: has shape (2, 9), not (frames, 6)"),
        ({"set.001/coord.npy": None}, "sys/set.001: has no coord.npy"),
        ({"set.001/energy.npy": saved(np.ones(3))}, "2 frames, but sys/set.001/energy.npy has 3"),
        ({"set.001/energy.npy": saved(np.array([1, None]))}, "not a plain array"),
        ({"set.001/energy.npy": saved([1, np.nan])}, "sys, frame 3: NaN"),
        ({"set.001/box.npy": saved(np.zeros((2, 9)))}, "sys, frame 2: it is periodic, but"),
    ],
)
def test_an_unfit_system_is_refused(changes, cause):
    assert cause in refusal(system(sets() | changes))


def test_a_lost_row_shifts_no_label_even_when_errors_are_skipped():
    system(raw() | raw({"energy": ARRAYS["energy"][1:]}), "all/bad")
    system(raw(), "all/good")
    assert {s.id[:-2] for s in read("all", on_error="skip")} == {"all/good"}


def test_a_short_row_is_refused_and_can_be_skipped():
    system(raw() | {"force.raw": raw()["force.raw"].split(None, 1)[1]})
    assert "sys, frame 0: its row in sys/force.raw has 8 numbers, not 9" in refusal("sys")
    assert [s.id for s in read("sys", on_error="skip")] == ["sys@1", "sys@2", "sys@3"]


def test_a_last_number_that_seems_cut_is_warned_of(caplog):
    read(system(raw() | {"energy.raw": raw()["energy.raw"][:-9]}))
    assert "energy.raw: the last line has no line end" in caplog.text


@pytest.mark.parametrize(
    "name", ["set.001/force.npy", "set.001/energy.npy", "force.raw", "energy.raw"]
)
def test_a_spoilt_file_is_refused_or_read_as_numpy_reads_it(name):
    text, key = name.endswith(".raw"), name.rpartition("/")[2][:-4]
    files = TYPES | (raw() if text else sets())
    paths = [f"{system(files)}/{own}" for own in files][:: -1 if text else 1]
    outcomes = set()
    for content in [*cuts(files[name], 10), *alterations(files[name], 25)]:
        path = put(f"sys/{name}", content)
        values = values_or_none(*paths)
        outcomes.add(values is None)
        if values is None:
            continue
        found = np.ravel([own[3 if key == "energy" else 4] for own in values[0 if text else 2 :]])
        if text:
            lines = content.lower().replace(b"d", b"e").split(b"\n")
            says = [float(word) for line in lines for word in line.split(b"#")[0].split()]
        else:
            start = 10 + int.from_bytes(content[8:10], "little")
            says = np.frombuffer(path.read_bytes()[start:], ">f8" if b"'>f8" in content else "<f8")
        assert_array_equal(found, says)
    assert True in outcomes
    put(f"sys/{name}", files[name])
    assert_holds(structures_of(*paths))


def test_published_water_has_all_its_sets():
    structures = structures_of(*sorted(reference("water").glob("data_*/**/*.*[wy]")))
    assert (len(structures), structures[0].energy) == (400, -29943.90625)
    assert structures[239].id.endswith("data_1@159")
    assert np.bincount(structures[0].numbers)[[1, 8]].tolist() == [128, 64]


def test_published_cp2k_run_is_in_ev():
    structures = read(reference("cp2k/npt/deepmd"))
    assert len(structures) == 11
    assert structures[0].energy == pytest.approx(-39045.35772, abs=1e-4)


def test_published_virial_is_the_stress_of_its_twin():
    structures = read(reference("mixed/dpdata/MoS2"))
    twins = ase.io.read(reference("mixed/dpdata/MoS2.traj"), ":")
    assert len(structures) == 3
    for own, atoms in zip(structures, twins, strict=True):
        assert_array_equal(own.numbers, atoms.numbers)
        assert own.energy == pytest.approx(atoms.get_potential_energy(force_consistent=True))
        assert_allclose(own.stress, atoms.get_stress(), atol=1e-8)


def test_a_set_given_alone_is_read_alone_under_ids_of_its_own():
    system(sets())
    structures = read("sys/set.001")
    assert [s.id for s in structures] == ["sys/set.001@0", "sys/set.001@1"]
    assert [s.energy for s in structures] == ARRAYS["energy"][2:].tolist()
    assert [s.id for s in read("sys/set.*")] == [f"sys@{n}" for n in range(4)]
