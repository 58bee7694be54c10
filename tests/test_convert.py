"""`potflow convert` writes what training would see, and ASE reads that back exactly."""

import gzip
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import units
from click.testing import CliRunner

from potflow.cli import main
from samples import (
    CELL,
    assert_same,
    crystals,
    dimer_text,
    extxyz_text,
    molecules,
    put,
    qm9_text,
    read,
)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert(*arguments, out="out.xyz"):
    result = CliRunner().invoke(main, ["convert", *map(str, arguments), out])
    assert result.exit_code == 0, (result.stderr, result.exception)
    return out


def refusal(*arguments):
    def everything():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = everything()
    result = CliRunner().invoke(main, ["convert", *arguments])
    assert isinstance(result.exception, SystemExit) and result.exit_code == 1, result.exception
    assert everything() == before
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("out", ["out.xyz", "new/out.extxyz.gz", "out.xyz.bz2", "out.xyz.xz"])
def test_ase_reads_back_every_digit_of_what_training_sees(out):
    put("a.xyz", extxyz_text([*crystals(lambda atoms: -1e5 / 3), *molecules(3)]))
    frames = ase.io.read(convert("a.xyz", "--unit=energy=Ry", "--unit=length=Bohr", out=out), ":")
    structures = read("a.xyz", units={"energy": "Ry", "length": "Bohr"})
    assert_same(structures, frames)
    assert [a.info.get("config_type", "") for a in frames] == [s.config_type for s in structures]
    assert [a.info["potflow_id"] for a in frames] == [f"a.xyz@{n}" for n in range(10)]


def test_labels_get_their_plain_names_and_signs_in_ev():
    keys = f'dft_energy=-2 energy_unit=Ha {CELL} dft_virial="-24 0 0 0 -48 0 0 0 0"'
    atoms = ase.io.read(convert(put("a.xyz", dimer_text(keys, gradient="1 2 3"))))
    assert atoms.get_potential_energy() == -2 * units.Hartree
    assert atoms.get_forces()[0] == pytest.approx(-units.Hartree * np.array([1, 2, 3]))
    assert atoms.get_stress() == pytest.approx(units.Hartree * np.array([1, 2, 0, 0, 0, 0]))
    assert atoms.info.keys() == {"potflow_id"}


@pytest.mark.parametrize("out", ["out.xyz", "out.xyz.zst"])
def test_the_output_reads_as_its_source_did(out):
    put(
        "a b.xyz",
        qm9_text() + dimer_text("energy=1 energy_unit=Ha charge=-1 config_type='a \"b\" c'"),
    )
    first, second = read("a b.xyz"), read(convert("a b.xyz", out=out))
    assert_same(second, [structure.to_atoms() for structure in first])
    assert [(s.charge, s.config_type) for s in second] == [(None, ""), (-1, 'a "b" c')]


def test_isolated_atoms_stay_marked_for_the_dress():
    put("a.xyz", "1\nenergy=-13.6 config_type=IsolatedAtom\nH 0 0 0\n" + dimer_text())
    lone, _ = ase.io.read(convert("a.xyz"), ":")
    assert (lone.info["config_type"], lone.get_potential_energy()) == ("IsolatedAtom", -13.6)


def test_what_training_would_drop_is_not_written():
    frames = ["energy=0", "energy=nan", "energy=2 converged=F", "energy=3", "energy=4"]
    put("a.xyz", "".join(map(dimer_text, frames)))
    out = convert("a.xyz", "--on-error=skip", "--exclude", put("list", "a.xyz@3"))
    assert [atoms.get_potential_energy() for atoms in ase.io.read(out, ":")] == [0, 4]


def test_a_cell_can_be_given_and_a_label_ignored():
    put("a.xyz", dimer_text(forces="1 2 3"))
    atoms = ase.io.read(convert("a.xyz", "--cell", "5,6,7", "--ignore", "energy"))
    assert atoms.cell.lengths().tolist() == [5, 6, 7] and atoms.pbc.all()
    assert atoms.calc.results.keys() == {"forces"}


@pytest.mark.parametrize("out", ["old.xyz", "new/deep/out.xyz.gz"])
@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        (["nan.xyz"], "nan.xyz, frame 20 "),
        (["cut.xyz.gz"], "cut.xyz.gz: cut short or damaged"),
        (["a.xyz", "shifted.xyz"], "`--ignore energy`"),
        (["absent.xyz"], "absent.xyz: no such file"),
    ],
)
def test_a_refusal_however_late_leaves_the_disk_as_it_was(sources, cause, out, monkeypatch):
    monkeypatch.setattr("potflow.data.intake.TASK_ATOMS", 10)
    text = 20 * dimer_text()
    put("old.xyz", "earlier")
    put("a.xyz", text)
    put("nan.xyz", text + dimer_text("energy=nan"))
    put("cut.xyz.gz", gzip.compress(text.encode())[:-4])
    put("shifted.xyz", 20 * dimer_text("energy=-3000"))
    assert cause in refusal(*sources, out)


@pytest.mark.parametrize(
    ("out", "cause"), [("d/a.xyz", "is part of the source"), ("out.traj", "End it in .xyz")]
)
def test_an_output_that_cannot_be_meant_is_refused(out, cause):
    put("d/a.xyz", dimer_text())
    assert cause in refusal("d", out)
