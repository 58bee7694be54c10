"""`potflow inspect` tells what a source holds, and finds the faults that were planted in it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from ase.build import bulk, molecule
from click.testing import CliRunner

from potflow.cli import main
from samples import dimer_text, extxyz_text, labelled, put, qm9_text, rattled, read, reference


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inspect(*arguments):
    """The rows by their names, and what went to stderr."""
    result = CliRunner().invoke(main, ["inspect", *map(str, arguments)])
    assert result.exit_code == 0, (result.stderr, result.exception)
    rows = re.findall(r"^(\S.*?)  +(.*(?:\n .*)*)", result.stdout, re.MULTILINE)
    return dict(rows), result.stderr


def refusal(*arguments):
    result = CliRunner().invoke(main, ["inspect", *arguments])
    assert isinstance(result.exception, SystemExit) and result.exit_code == 1, result.exception
    assert not result.stdout
    return result.stderr


def waters():
    return rattled(molecule("H2O"), 30, energy=-5)


def test_a_frame_without_any_label_is_reported_and_listed():
    put("a.xyz", extxyz_text([*waters(), molecule("CH4")]))
    rows, _ = inspect("a.xyz", "--write-exclude", "list.txt")
    assert "a.xyz@30" in rows["missing labels"]
    assert len(read("a.xyz", exclude=["list.txt"])) == 30


def with_faults(name):
    frames = waters()
    frames[4].positions[2] = frames[4].positions[1] + [0.2, 0, 0]
    frames[4].calc.atoms = frames[4].copy()
    frames[9].calc.results["energy"] += 30
    return put(name, extxyz_text([*frames, frames[2]]))


def test_sound_data_is_counted_and_nothing_is_suspect():
    crystal = labelled(bulk("Si"), energy=-10.8, stress=[0.01] * 6)
    rows, warnings = inspect(put("a.xyz", extxyz_text([*waters(), crystal])))
    assert (rows["format"], rows["structures"], rows["elements"]) == ("extxyz", "31", "H O Si")
    assert (rows["atoms"], rows["periodic"]) == ("92, with 2 to 3 in each", "1 structures")
    assert rows["energy"] == "31 from `energy`, in eV"
    assert rows["forces"] == "30 from `forces`, in eV/Å; missing in 1, such as a.xyz@30"
    assert "missing in 30, such as a.xyz@0" in rows["stress"]
    assert (rows["suspects"], warnings) == ("none", "")


def test_each_format_key_and_unit_is_told():
    put("d/a.xyz", 2 * dimer_text("dft_energy=-1"))
    put("d/b.xyz", qm9_text())
    rows, warnings = inspect("d")
    assert rows["format"] == "extxyz (2), QM9 (1)"
    assert rows["energy"] == "2 from `dft_energy`, in eV; 1 from `U0`, in Hartree"
    assert rows["forces"] == "none"
    assert "note: d/a.xyz: `dft_energy` gives the energy" in warnings


def test_options_choose_keys_and_units_and_a_refusal_names_them():
    put("a.xyz", dimer_text("dft_energy=-1 gap_energy=-2"))
    assert "`--key energy=dft_energy`" in refusal("a.xyz")
    rows, _ = inspect("a.xyz", "--key", "energy=gap_energy", "--unit", "energy=Ry")
    assert rows["energy"] == "1 from `gap_energy`, in Ry"


def test_dropped_frames_are_counted_by_cause():
    frames = ["energy=1", "energy=nan", "energy=1 converged=F", "energy=1 converged=F", "energy=2"]
    put("a.xyz", "".join(map(dimer_text, frames)))
    rows, _ = inspect("a.xyz", "--on-error", "skip", "--exclude", put("list", "a.xyz@4"))
    assert rows["structures"] == "1 of 5: 1 excluded, 2 unconverged, 1 skipped"


def test_overlaps_outliers_and_duplicates_are_found_and_nothing_else():
    rows, warnings = inspect(with_faults("a.xyz"))
    assert re.fullmatch(r"1\s+a.xyz@4: atoms 1 and 2 are 0.20 Å apart", rows["overlapping atoms"])
    count, name, distance, *_ = rows["outliers"].split()
    assert (count, name, float(distance)) == ("1", "a.xyz@9:", pytest.approx(10, abs=0.1))
    assert rows["duplicates"].split() == ["1", "a.xyz@30:", "a", "copy", "of", "a.xyz@2"]
    assert [line.startswith("warning: a.xyz: ") for line in warnings.splitlines()] == [True] * 3


@pytest.mark.parametrize("x", [3.9, 4.0])
def test_atoms_that_overlap_through_the_cells_wall_are_found(x):
    text = dimer_text('energy=1 Lattice="4 0 0 0 4 0 0 0 4"').replace("1.25", str(x))
    assert "a.xyz@0: atoms 0 and 1" in inspect(put("a.xyz", text))[0]["overlapping atoms"]


def test_a_copy_in_another_file_is_a_duplicate_even_with_another_energy():
    rows, _ = inspect(put("a.xyz", dimer_text("energy=1")), put("b.xyz", dimer_text("energy=1.01")))
    assert "b.xyz@0: a copy of a.xyz@0" in rows["duplicates"]


@pytest.mark.parametrize("key", ["charge", "total_charge"])
def test_mixed_total_charges_are_told(key):
    frames = waters()
    frames[0].info[key] = frames[1].info[key] = -1
    frames[2].info[key] = 0
    rows, warnings = inspect(put("a.xyz", extxyz_text(frames)))
    assert rows["total charge"] == "-1 in 2, 0 in 28"
    assert "mixed total charges" in warnings


@pytest.mark.parametrize(
    "name", ["a.xyz", "my runs [2]/größe, 1.xyz", "run #1.xyz", "#1", "a@1.xyz"]
)
def test_the_written_list_excludes_the_suspects_and_no_others(name, caplog):
    inspect(with_faults(name), "--write-exclude", "list.txt")
    caplog.clear()
    kept = [s.id for s in read(name, exclude=["list.txt"])]
    assert kept == [f"{name}@{n}" for n in range(30) if n not in (4, 9)]
    assert not caplog.messages
    assert inspect(name, "--exclude", "list.txt")[0]["suspects"] == "none"


def test_the_list_never_replaces_the_source():
    put("a.xyz", dimer_text())
    assert "is part of the source" in refusal("a.xyz", "--write-exclude", "a.xyz")
    assert Path("a.xyz").read_text() == dimer_text()


def test_a_refusal_writes_no_list():
    put("a.xyz", dimer_text() + dimer_text("energy=nan"))
    assert "a.xyz, frame 1 " in refusal("a.xyz", "--write-exclude", "list.txt")
    assert not Path("list.txt").exists()


@pytest.mark.parametrize("name", ["silicon/train.xyz", "carbon", "mixed/solvents"])
def test_published_data_has_no_overlaps_or_outliers(name):
    assert not inspect(reference(name))[0].keys() & {"overlapping atoms", "outliers"}


def test_neither_inspect_nor_convert_imports_tensorflow():
    put("a.xyz", dimer_text())
    script = (
        "import sys; from potflow.cli import main\n"
        "main(['convert', 'a.xyz', 'b.xyz'], standalone_mode=False)\n"
        "main(['inspect', 'b.xyz'], standalone_mode=False)\n"
        "sys.exit('tensorflow' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and "extxyz" in done.stdout


def test_several_keys_that_could_be_the_energy_are_named_as_such():
    put("a.xyz", dimer_text("dft_energy=1 gap_energy=2"))
    message = refusal("a.xyz")
    assert "several keys could be the energy: dft_energy, gap_energy" in message
    assert "`--key energy=dft_energy`" in message


def test_several_keys_that_could_be_the_forces_are_named_as_such():
    _, told = inspect(put("a.xyz", dimer_text(a_forces="1 1 1", b_forces="2 2 2")))
    assert "several keys could be the forces" in told
