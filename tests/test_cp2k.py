"""CP2K's runs: positions, forces and cells in files of their own."""

import gzip
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ase.units import Hartree

from cp2k_samples import (
    altered,
    assert_same,
    cell_text,
    put_all,
    run_files,
    steps_of,
    survivors,
    values_of,
    xyz_text,
)
from samples import put, read, reference, refusal, tar_bytes, warnings_in

POS, FRC, CELL = "md-pos-1.xyz", "md-frc-1.xyz", "md-1.cell"
STEPS = steps_of(range(5))
FILES = run_files(STEPS)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def partner_text(name, steps):
    return run_files(steps)[name]


def test_published_run_agrees_with_its_deepmd_twin():
    folder = reference("cp2k/npt")
    got = read(folder / "cp2k-pos-1.xyz")
    assert len(got) == 11
    assert got[0].energy / Hartree == pytest.approx(-1434.890430434, abs=1e-9)
    assert got[0].energy == pytest.approx(-39045.35772, rel=1e-8)
    for name, own in {"energy": "energy", "force": "forces", "coord": "positions"}.items():
        twin = np.load(folder / f"deepmd/set.000/{name}.npy").ravel()
        np.testing.assert_allclose(np.ravel([getattr(s, own) for s in got]), twin, 2e-7, 1e-6)
    boxes = np.load(folder / "deepmd/set.000/box.npy").reshape(-1, 3, 3)
    np.testing.assert_allclose([s.cell for s in got], boxes, atol=1e-6)


def test_published_folder_gives_its_frames_once():
    assert len(read(reference("cp2k/npt"))) == 11


@pytest.mark.parametrize("seed", range(4))
def test_round_trip(seed):
    rng = np.random.default_rng(seed)
    names = rng.choice(["H", "C", "Cl", "Pt"], rng.integers(1, 9)).tolist()
    steps = steps_of(range(seed, 20, seed + 3), seed, names)
    assert_same(read(put_all(run_files(steps))), steps)


@pytest.mark.parametrize("named", [POS, FRC, CELL, "md-vel-1.xyz", "md-1.ener"])
def test_any_file_of_a_run_finds_the_rest_and_no_other_project(named, caplog):
    more = {
        "md-vel-1.xyz": xyz_text(STEPS, "velocities"),
        "md-1.ener": "#     Step Nr.          Time[fs]        Kin.[a.u.]\n 0 0.0 0.1\n",
    }
    put_all(FILES | more | run_files(steps_of(range(3), 1), "md-2"))
    got = read(f"run/{named}")
    assert_same(got, STEPS)
    assert got[1].id == f"run/{POS}@1"
    assert not [text for text in warnings_in(caplog) if "not read" in text]


def test_folder_gives_each_of_its_projects():
    other = steps_of(range(3), 1)
    assert_same(
        read(put_all(FILES | run_files(other, "md2")), check_energy_zeros=False), STEPS + other
    )


@pytest.mark.parametrize("packing", ["gz", "tar", "zip"])
def test_packed_run(packing):
    if packing == "gz":
        put_all({f"{name}.gz": gzip.compress(text.encode()) for name, text in FILES.items()})
    elif packing == "tar":
        put("run.tgz", gzip.compress(tar_bytes(FILES)))
    else:
        with zipfile.ZipFile("run.zip", "w") as archive:
            for name, text in FILES.items():
                archive.writestr(f"a/{name}", text)
    assert_same(read({"gz": f"run/{FRC}.gz", "tar": "run.tgz", "zip": "run.zip"}[packing]), STEPS)


def test_files_as_people_save_them():
    def saved(text):
        text = re.sub(r"-?\d+\.\d{10}", lambda m: f"{float(m[0]):.14E}".replace("E", "D"), text)
        return "\ufeff" + re.sub(" +", "\t", text).replace("\n", "\r\n").rstrip()

    assert_same(read(put_all({name: saved(text) for name, text in FILES.items()})), STEPS)


def test_optimisation_has_no_times():
    files = {POS: xyz_text(STEPS, timed=False), FRC: xyz_text(STEPS, "forces", timed=False)}
    assert_same(read(put_all(FILES | files)), STEPS)


@pytest.mark.parametrize("name", [FRC, CELL])
def test_files_are_joined_by_step_and_not_by_order(name):
    steps = steps_of(range(12))
    assert_same(read(put_all(run_files(steps) | {name: partner_text(name, steps[::-1])})), steps)


def test_renamed_files_are_paired_by_content(caplog):
    put_all({"traj.dat": FILES[POS], "my forces.xyz": FILES[FRC], "box.txt": FILES[CELL]})
    assert_same(read("run/traj.dat"), STEPS)
    assert "run/box.txt: taken for the cells of run/traj.dat" in caplog.text


def test_cells_of_another_project_are_not_borrowed(caplog):
    assert "wrote no cell" in refusal(put_all({POS: FILES[POS], "other-1.cell": FILES[CELL]}))
    assert "other-1.cell: not read" in caplog.text


@pytest.mark.parametrize("what", ["forces", "velocities"])
@pytest.mark.parametrize("name", ["a.xyz", POS, FRC])
def test_forces_and_velocities_are_never_positions(name, what):
    message = refusal(put(name, xyz_text(STEPS, what)), cell=[9, 9, 9])
    assert message.startswith(f"{name}, frame 0")
    assert "NAME-pos-1.xyz" in message


def test_run_without_a_cell_asks_for_one():
    put_all({POS: FILES[POS], FRC: FILES[FRC]})
    assert "the run wrote no cell" in refusal("run")
    boxed = [replace(step, cell=np.diag([8.0, 9, 10])) for step in STEPS]
    assert_same(read("run", cell=[8, 9, 10]), boxed)


def test_stress_file_is_no_label(caplog):
    text = "#   Step   Time [fs]            xx [bar]            xy [bar]\n0 0.0" + " 1.0" * 9
    assert_same(read(put_all(FILES | {"md-1.stress": text})), STEPS)
    assert re.search("md-1.stress: not read.*kinetic", caplog.text)


@pytest.mark.parametrize("name", [POS, FRC, CELL])
@pytest.mark.parametrize(("lost", "cause"), [(2, "lacks"), (4, "ends before")])
def test_step_that_one_file_lacks(name, lost, cause):
    rest = STEPS[:lost] + STEPS[lost + 1 :]
    message = refusal(put_all(FILES | {name: partner_text(name, rest)}))
    assert message.startswith(f"run/{FRC if name == POS else POS}")
    assert f"has step {lost}, but run/{name} {cause} it" in message
    assert_same(read("run", on_error="skip"), rest)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"energy": STEPS[3].energy + 1e-8}, "energy"), ({"names": ["O", "He", "Fe"]}, "atoms")],
)
def test_forces_of_another_structure(change, cause):
    forces = xyz_text([*STEPS[:3], replace(STEPS[3], **change), STEPS[4]], "forces")
    message = refusal(put_all(FILES | {FRC: forces}))
    assert re.match(f"run/{POS}, frame 3.*at step 3 its {cause}.*run/{FRC}", message)
    assert_same(read("run", on_error="skip"), STEPS[:3] + STEPS[4:])


def test_cells_of_another_time_step():
    cells = FILES[CELL].replace("       0.500", "       1.000")
    assert "step 1 is at 0.5 fs" in refusal(put_all(FILES | {CELL: cells}))


def test_positions_printed_less_often():
    assert_same(read(put_all(FILES | {POS: xyz_text(STEPS[::2])})), STEPS[::2])


def test_forces_printed_less_often(caplog):
    got = read(put_all(FILES | {FRC: xyz_text(STEPS[::2], "forces")}))
    assert_same(got[::2], STEPS[::2])
    assert [s.forces for s in got[1::2]] == [None, None]
    assert "only every 2 steps" in caplog.text


@pytest.mark.parametrize(("breathing", "stride"), [(0, 1), (0.01, 2)])
def test_cell_printed_less_often_serves_only_if_it_is_fixed(breathing, stride):
    steps = steps_of(range(5), breathing=breathing)
    assert_same(read(put_all(run_files(steps) | {CELL: cell_text(steps[::2])})), steps[::stride])


def test_restart_that_retraces_steps_gives_them_once(caplog):
    again = [replace(s, energy=round(s.energy + 2e-8, 10)) for s in STEPS[2:]]
    assert_same(read(put_all(run_files(STEPS[:4] + again))), STEPS[:2] + again)
    assert "a restart computed this step again" in caplog.text


def test_restart_that_takes_another_path_keeps_both():
    steps = STEPS + steps_of(range(3, 6), 1)
    assert_same(read(put_all(run_files(steps))), steps)


def test_repeated_step_with_one_cell_is_refused():
    steps = STEPS + steps_of(range(4, 6), 1)
    put_all(run_files(steps) | {CELL: cell_text(steps[:4] + steps[5:])})
    assert "its cell is not certain" in refusal("run")


def test_kinds_give_their_elements():
    files = run_files(steps_of(range(5), names=["O_w", "H2", "Fe1"]))
    assert_same(read(put_all(files | {FRC: FILES[FRC]})), STEPS)


@pytest.mark.parametrize("kind", ["CA", "HO1", "OW", "X", "H_ghost"])
def test_doubtful_kind_is_refused(kind):
    files = run_files(steps_of(range(2), names=["O", kind]))
    assert f"the kind '{kind}' does not tell its element" in refusal(put_all(files))


def test_zeros_of_a_fixed_atom_are_no_forces(caplog):
    fixed = [replace(step, forces=step.forces * [[0], [1], [1]]) for step in STEPS]
    assert [s.forces for s in read(put_all(run_files(fixed)))] == [None] * 5
    assert "fixed atoms" in caplog.text


def test_zero_force_by_symmetry_is_kept():
    steps = [replace(step, forces=step.forces[0] * [[1], [0], [-1]]) for step in STEPS]
    assert_same(read(put_all(run_files(steps))), steps)


@pytest.mark.parametrize("name", [POS, FRC, CELL])
def test_cut_file_gives_only_whole_frames(name):
    put_all(FILES)
    paths, rng = [Path("run", file) for file in FILES], np.random.default_rng(0)
    size = len(FILES[name])
    for end in [*rng.integers(80, size, 40), *range(size - 16, size)]:
        put(f"run/{name}", FILES[name][:end])
        got = survivors(paths)
        assert_same(list(got.values()), [STEPS[number] for number in got])
    assert len(got) == 5


@pytest.mark.parametrize("name", [POS, FRC, CELL])
def test_altered_byte_changes_at_most_one_value(name):
    put_all(FILES)
    paths, rng = [Path("run", file) for file in FILES], np.random.default_rng(1)
    clean = {s.energy: values_of(s) for s in survivors(paths).values()}
    compared = 0
    for _ in range(60):
        put(f"run/{name}", altered(FILES[name], rng))
        got = survivors(paths).values()
        # A force that now reads zero is taken for a fixed atom's, and its frame has none.
        pairs = ((values_of(s), clean[s.energy]) for s in got)
        assert sum((ours != theirs[: len(ours)]).sum() for ours, theirs in pairs) <= 1
        compared += len(got)
    assert compared > 200


@pytest.mark.parametrize("timed", [True, False])
def test_damaged_start_does_not_make_it_extxyz(timed):
    text = xyz_text(STEPS, timed=timed)
    for place in range(text.index("E =") + 3):
        got = survivors([put("a.xyz", f"{text[:place]}x{text[place + 1 :]}")])
        assert not got, place  # as CP2K's, each frame is refused for want of a cell


@pytest.mark.parametrize(
    "free", [[[1, 1, 0], [1, 1, 1], [1, 1, 1]], [[0, 0, 0], [0, 0, 0], [1, 1, 1]]]
)
def test_zeros_of_any_fixed_components_are_no_forces(free, caplog):
    fixed = [replace(step, forces=step.forces * free) for step in STEPS]
    assert [s.forces for s in read(put_all(run_files(fixed)))] == [None] * 5
    assert "fixed atoms" in caplog.text


@pytest.mark.parametrize("planar", [False, True])
def test_no_force_along_an_axis_is_kept_only_for_a_flat_structure(planar):
    steps = [
        replace(s, forces=s.forces * [1, 1, 0], positions=s.positions * [1, 1, not planar])
        for s in steps_of(range(2), 0, ["O", "H", "H", "C", "H"])
    ]
    assert [s.forces is not None for s in read(put_all(run_files(steps)))] == [planar] * 2
