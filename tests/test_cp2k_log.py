"""CP2K's logs: single points, and what a log adds to its run."""

import gzip
import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from ase.units import Bohr, Hartree

from cp2k_samples import (
    CELL,
    altered,
    assert_same,
    evaluation_text,
    header_text,
    log_text,
    put_all,
    run_files,
    steps_of,
    survivors,
    values_of,
    xyz_text,
)
from samples import put, read, refusal, tar_bytes

VERSIONS = [7, 2023, 2025]
STEPS = steps_of(range(4), breathing=0)
POINT = STEPS[:1]
POS = {"md-pos-1.xyz": xyz_text(STEPS)}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_logged(structures, steps, version=2023):
    assert_same(structures, steps, 5e-4 if version < 8 else 2e-6, stress=True)


@pytest.mark.parametrize("version", VERSIONS)
def test_round_trip_in_the_units_that_each_version_prints(version, caplog):
    steps = [steps_of([0], seed, ["C", "Na", "H", "Pt"][: seed + 1])[0] for seed in range(4)]
    got = read(put_all({f"{n}.out": log_text([step], version) for n, step in enumerate(steps)}))
    assert_logged(got, steps, version)
    assert got[0].charge == -1
    assert ("three decimals" in caplog.text) == (version < 8)


@pytest.mark.parametrize("dropped", ["- Atoms:", "CP2K|"])
def test_terse_log_is_read(dropped):
    lines = log_text(POINT).splitlines(keepends=True)
    assert_logged(read(put("a.out", "".join(x for x in lines if dropped not in x))), POINT)


def test_compressed_cell_has_negative_stress():
    (got,) = read(put("out", log_text([replace(STEPS[0], pressure=1.6021766 * np.eye(3))])))
    assert got.stress == pytest.approx([-0.01] * 3 + [0] * 3)


def test_forces_in_another_printed_unit():
    (got,) = read(put("out", log_text(POINT, 2025).replace("hartree/bohr", "eV/angstrom")))
    np.testing.assert_allclose(got.forces, STEPS[0].forces)


def test_rotated_cell_keeps_its_orientation_and_gains_digits():
    cell = CELL @ np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    (got,) = read(put("out", log_text([replace(STEPS[0], cell=cell)])))
    np.testing.assert_allclose(got.cell, cell, atol=1e-3)
    np.testing.assert_allclose(got.cell @ got.cell.T, cell @ cell.T, atol=2e-5)


def test_molecule_has_neither_cell_nor_stress():
    (got,) = read(put("out", log_text(POINT, periodic="NONE")))
    assert not (got.pbc.any() or got.cell.any())
    assert got.stress is None


def test_slab_is_periodic_in_two_directions():
    assert read(put("out", log_text(POINT, periodic="XZ")))[0].pbc.tolist() == [True, False, True]


@pytest.mark.parametrize("version", VERSIONS)
def test_log_as_people_save_it(version):
    text = re.sub(r"-?\d\.\d{8}\b", lambda m: f"{m[0]}D+00", log_text(POINT, version))
    text = "\ufeff" + re.sub(" +", "\t", text).replace("\n", "\r\n").rstrip()
    assert_logged(read(put("a.log.gz", gzip.compress(text.encode()))), POINT, version)


def test_logs_in_archives():
    put("a.tar", tar_bytes({"1/out": log_text(POINT), "2/out": log_text(STEPS[1:2])}))
    with zipfile.ZipFile("b.zip", "w") as archive:
        archive.writestr("out", log_text(STEPS[2:3]))
    assert_logged(read("a.tar", "b.zip", check_energy_zeros=False), STEPS[:3])


def test_repeated_header_and_appended_runs():
    text = header_text(STEPS[3]) + log_text(POINT) + log_text(STEPS[1:2], 2025)
    assert_logged(read(put("out", text)), STEPS[:2])


def test_run_does_not_borrow_the_coordinates_of_the_one_before():
    terse = log_text(STEPS[1:2]).replace("ATOMIC COORDINATES", "")
    assert re.match("out, frame 1.*no coordinates", refusal(put("out", log_text(POINT) + terse)))


def test_unconverged_point_is_dropped():
    text = log_text([replace(STEPS[0], converged=False)]) + log_text(STEPS[1:2])
    assert_logged(read(put("out", text)), STEPS[1:2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (header_text(STEPS[0]), "ends before any energy"),
        (log_text(POINT).partition(" ATOMIC FORCES")[0], "ends before the forces"),
        (log_text(POINT).partition("      3      3  Fe")[0], "breaks off after 2 atoms"),
        (log_text(POINT).partition(" STRESS|   z")[0], "stress is cut short"),
        (log_text(STEPS[:2]), "not one Quickstep calculation"),
        (log_text(POINT).replace("( QS )", "( QMMM )"), "not one Quickstep calculation"),
        (log_text(POINT).replace("  6.00", "  0.00", 1), "ghost atoms"),
        (log_text(STEPS, run_type="MD"), "NAME-pos-1.xyz"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals(text, cause):
    assert re.match(f"a.out, frame 0.*{cause}", refusal(put("a.out", text)))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("named", ["", "/md-pos-1.xyz", "/output"])
def test_log_gives_its_run_a_cell_forces_and_stress_and_no_frames(version, named):
    put_all(POS | {"output": log_text(STEPS, version, "MD")})
    assert_logged(read(f"run{named}"), STEPS, version)


def test_renamed_positions_find_their_log():
    put_all({"traj.xyz": xyz_text(STEPS), "output": log_text(STEPS, run_type="MD")})
    assert_logged(read("run/traj.xyz"), STEPS)


def test_old_md_log_gives_more_digits_when_it_starts():
    cubic = [replace(step, cell=12.42345 * np.eye(3)) for step in STEPS]
    lengths = " INITIAL CELL LNTHS[bohr]   =" + f"  {12.42345 / Bohr:.6E}" * 3 + "\n"
    before, scf, rest = log_text(cubic, 7, "MD").partition(evaluation_text(cubic[1], 7))
    got = read(put_all(POS | {"output": before + lengths + scf + rest}))
    assert_same(got, cubic, 1e-5, stress=True)


def test_unconverged_step_of_a_run_is_dropped():
    steps = [*STEPS[:2], replace(STEPS[2], converged=False), STEPS[3]]
    put_all(run_files(steps) | {"output": log_text(steps, run_type="MD")})
    assert_logged(read("run/md-pos-1.xyz"), STEPS[:2] + STEPS[3:])


def test_trial_points_of_an_optimiser_are_passed_over():
    tried = [STEPS[0], *steps_of(range(2), 5), *STEPS[1:], STEPS[-1]]
    files = {"md-pos-1.xyz": xyz_text(STEPS, timed=False), "out": log_text(tried, 2023, "GEO_OPT")}
    assert_logged(read(put_all(files)), STEPS)


def test_restart_with_a_log_of_its_own():
    logs = {"b.out": log_text(STEPS[:2], 2023, "MD"), "a.out": log_text(STEPS[1:], 2023, "MD")}
    put_all(POS | logs)
    assert_logged(read("run/md-pos-1.xyz"), STEPS)


def test_steps_that_share_an_energy_are_told_apart_by_number():
    steps = [replace(step, energy=-17.0) for step in STEPS]
    files = {"md-pos-1.xyz": xyz_text(steps), "out": log_text(steps, run_type="MD")}
    assert_logged(read(put_all(files)), steps)


def test_points_that_share_an_energy_and_have_no_number_give_no_labels(caplog):
    steps = [replace(step, energy=-17.0) for step in STEPS[:2]]
    files = {"md-pos-1.xyz": xyz_text(steps), "out": log_text(steps, run_type="GEO_OPT")}
    assert [(s.forces, s.stress) for s in read(put_all(files))] == [(None, None)] * 2
    assert "does not single it out" in caplog.text


def test_log_of_another_run_is_not_used(caplog):
    put_all(POS | {"out": log_text(steps_of(range(4), 9), run_type="MD")})
    assert [s.forces for s in read("run", cell=[9, 9, 9])] == [None] * 4
    assert "run/out: none of the energies" in caplog.text


def test_changing_cell_is_not_taken_from_the_log(caplog):
    put_all(POS | {"out": log_text(STEPS, run_type="MD", ensemble="NPT_F")})
    assert "the run wrote no cell" in refusal("run")
    assert "the cell changes along the run" in caplog.text


def test_cut_log_of_a_run_says_which_steps_it_does_not_label(caplog):
    text = log_text(STEPS[:2], run_type="MD") + evaluation_text(STEPS[2])[:250]
    got = read(put_all(run_files(STEPS) | {"out": text}))
    assert_logged(got[:2], STEPS[:2])
    assert_same(got[2:], STEPS[2:])
    assert re.search("frame 2.*cut or damaged", caplog.text)
    assert re.search("frame 3.*not in run/out", caplog.text)


def test_log_tells_the_elements_of_kinds():
    kinds = xyz_text([replace(step, names=["OW", "HO", "Co1"]) for step in STEPS])
    files = {"md-pos-1.xyz": kinds, "out": log_text(STEPS, run_type="MD")}
    assert_logged(read(put_all(files)), STEPS)


@pytest.mark.parametrize("version", VERSIONS)
def test_cut_log_gives_whole_labels_or_none(version, caplog):
    text, kept = log_text(POINT, version), 0
    for end in range(60, len(text) - 60, 13):
        caplog.clear()
        for got in survivors([put("out", text[:end])]).values():
            assert_same([got], POINT, 5e-4, stress=got.stress is not None)
            assert "stops before the run's end" in caplog.text
            kept += 1
    assert kept


@pytest.mark.parametrize("version", VERSIONS)
def test_altered_byte_changes_at_most_one_printed_value(version):
    text, rng, kept = log_text(POINT, version), np.random.default_rng(version), 0
    clean = survivors([put("out", text)])[0]
    for _ in range(120):
        for got in survivors([put("out", altered(text, rng))]).values():
            # A table whose heading was hit is no longer there.
            lost = {n: getattr(clean, n) for n in ("forces", "stress") if getattr(got, n) is None}
            assert (abs(values_of(replace(got, **lost)) - values_of(clean)) > 2e-3).sum() <= 1
            kept += 1
    assert kept > 40


def test_altered_log_never_gives_a_step_the_forces_of_another():
    text, rng = log_text(STEPS, run_type="MD"), np.random.default_rng(0)
    positions, kept = put("md-pos-1.xyz", xyz_text(STEPS)), 0
    for _ in range(80):
        for number, got in survivors([positions, put("out", altered(text, rng))]).items():
            if got.forces is not None:
                assert (abs(got.forces * Bohr / Hartree - STEPS[number].forces) > 1e-9).sum() <= 1
                kept += 1
    assert kept > 160


def test_a_rough_cell_is_told_once_for_all_folders(caplog):
    for seed in range(3):
        put(f"runs/{seed}/a.out", log_text(steps_of([0], seed), min(VERSIONS)))
    assert len(read("runs", check_energy_zeros=False)) == 3
    (note,) = (message for message in caplog.messages if "three decimals" in message)
    assert "3 frames are like this" in note
