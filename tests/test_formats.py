"""QM9 and extxyz files give the numbers that they hold, in eV and Å, or a clear refusal."""

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk, fcc111
from ase.stress import voigt_6_to_full_3x3_stress
from numpy.testing import assert_allclose, assert_array_equal

from samples import (
    CELL,
    DEMO,
    extxyz_text,
    first_members,
    labelled,
    molecules,
    put,
    qm9_text,
    read,
    read_one,
    reference,
    refusal,
    tar_bytes,
)

FORCES = "Properties=species:S:1:pos:R:3:forces:R:3"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frame(comment="energy=-1.5", atom="H 0 0 0"):
    return f"1\n{comment}\n{atom}\n"


@pytest.mark.parametrize(
    ("key", "hartree"),
    [
        (None, -76.404702),
        ("U0", -76.404702),
        ("u0", -76.404702),
        ("U", -76.401867),
        ("H", -76.400922),
        ("G", -76.422349),
        ("ZPVE", 0.021375),
    ],
)
def test_each_qm9_energy_comes_from_its_own_column(key, hartree):
    water = read_one(qm9_text(), keys={"energy": key})
    assert water.energy == hartree * units.Hartree
    assert water.numbers.tolist() == [8, 1, 1]
    assert water.positions[2].tolist() == [0.8717903737, 1.3007924048, 0.0006931336]
    assert (water.forces, water.stress, water.pbc.any()) == (None, None, False)


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        *[(key, "not a sum over atoms") for key in ("A", "mu", "alpha", "homo", "gap", "r2")],
        ("Cv", "heat capacity"),
        ("E0", "not a property of QM9"),
    ],
)
def test_other_qm9_properties_are_refused_with_the_reason(key, reason):
    message = refusal(put("a.xyz", qm9_text()), keys={"energy": key})
    assert reason in message
    assert "U0, U, H, G or ZPVE" in message


def test_qm9s_own_units_win_over_the_config_with_a_warning(caplog):
    stated = read_one(qm9_text(), units={"energy": "Ha"})
    assert not caplog.messages
    overruled = read_one(qm9_text(), units={"energy": "eV", "length": "bohr"})
    assert stated.energy == overruled.energy == -76.404702 * units.Hartree
    assert_array_equal(stated.positions, overruled.positions)
    assert "energy in Hartree" in caplog.text and "length in Å" in caplog.text


def test_qm9_has_no_forces_to_name():
    assert "no frame has `F`" in refusal(put("a.xyz", qm9_text()), keys={"forces": "F"})


@pytest.mark.parametrize("spelling", ["6.931336*^-4", "6.931336D-04", "6.931336E-4"])
def test_exponents_of_mathematica_and_fortran_are_read(spelling):
    assert read_one(qm9_text().replace("0.0006931336", spelling)).positions[2, 2] == 0.0006931336


def test_qm9_files_can_be_joined_into_one():
    assert [s.id for s in read(put("a.xyz", qm9_text(1) + qm9_text(2)))] == ["a.xyz@0", "a.xyz@1"]


@pytest.mark.parametrize("published", [False, True])
def test_real_qm9_files_have_the_atoms_that_ase_reads(published):
    members = first_members(reference("qm9/dsgdb9nsd.xyz.tar.bz2") if published else DEMO, 300)
    structures = read(put("qm9.tar", tar_bytes(members)))
    for structure, content in zip(structures, members.values(), strict=True):
        lines = content.decode().replace("*^", "e").splitlines()
        atoms = ase.io.read(put("one.xyz", "\n".join(lines[:-3])), format="xyz")
        assert_array_equal(structure.numbers, atoms.numbers)
        assert_array_equal(structure.positions, atoms.positions)
        assert structure.energy == float(lines[1].split("\t")[11]) * units.Hartree


def assert_as_ase_reads(path):
    for structure, atoms in zip(read(path), ase.io.read(path, ":"), strict=True):
        assert_array_equal(structure.numbers, atoms.numbers)
        assert_array_equal(structure.positions, atoms.positions)
        assert_array_equal(structure.cell, atoms.cell.array)
        assert_array_equal(structure.pbc, atoms.pbc)
        assert structure.config_type == atoms.info.get("config_type", "")
        for label in ("energy", "forces", "stress"):
            assert_array_equal(getattr(structure, label), atoms.calc.results.get(label))


def test_a_mixed_extxyz_file_reads_as_ase_reads_it():
    rng = np.random.default_rng(0)
    crystal, slab = bulk("NaCl", "rocksalt", 5.6), fcc111("Pt", (1, 1, 2), vacuum=5)
    crystal.info |= {"config_type": "rock salt", "note": 'a "quoted" energy=7', "converged": True}
    crystal.set_initial_magnetic_moments([1, -1])
    del slab.info["adsorbate_info"]
    frames = [
        labelled(crystal, energy=-1e5 / 3, forces=rng.normal(size=(2, 3)), stress=rng.random(6)),
        labelled(slab, energy=0.0),
        *molecules(3),
    ]
    assert_as_ase_reads(put("a.xyz", extxyz_text(frames)))


def test_published_carbon_has_its_forces_and_virials():
    lines = reference("carbon/carbon_reduced_100.xyz").read_text().splitlines(keepends=True)
    carbon = read_one("".join(lines[: int(lines[0]) + 2]))
    assert (carbon.energy, carbon.forces[0, 0]) == (-632.106478, 1.84408021)
    atoms = ase.io.read("a.xyz")
    virial = -atoms.get_volume() * voigt_6_to_full_3x3_stress(carbon.stress)
    assert_allclose(virial, atoms.info["virial"], atol=1e-6)


@pytest.mark.parametrize(
    "label",
    [
        'stress="1 2 3 4 5 6"',
        'stress="1 6 5 6 2 4 5 4 3"',
        "Stress=[[1, 6, 5], [6, 2, 4], [5, 4, 3]]",
        'virial="-24 -144 -120 -144 -48 -96 -120 -96 -72"',
    ],
)
@pytest.mark.parametrize("cell", [CELL, 'Lattice="0 3 0 4 0 0 0 0 2"'])
def test_stress_and_virial_come_out_in_ases_sign_and_order(cell, label):
    assert_allclose(read_one(frame(f"energy=0 {cell} {label}")).stress, [1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (frame("energy=nan"), "list `a.xyz@1` in `exclude`"),
        (frame(f"energy=1 {FORCES}", "H 0 0 0 inf 0 0"), "NaN or infinity in `forces`"),
        (frame("energy=-1,5"), "decimals with a point"),
        (frame("energy=1 energy=2"), "given twice"),
        (frame(atom="H 0 ***** 0"), "'*****' in `pos` is not a number"),
        (frame(atom="Xx 0 0 0"), "'Xx' is not an element"),
        (frame(atom="H 0 0"), "line 6 has 3 columns, not 4"),
        (frame(atom="H 0 0 0 1 1 1"), "7 columns, not 4"),
        (frame("energy=1 Properties=species:S:1:pos:R"), "triples"),
        (frame("energy=1 Properties=species:S:1:x:R:3"), "lacks `species` or `pos`"),
        (frame('energy=1 pbc="T T T"'), "Give the cell"),
        (frame('energy=1 Lattice="1 0 0 2 0 0 0 0 1"'), "independent vector"),
        (frame('energy=1 Lattice="1 1 1"'), "3 values, not 9"),
        (frame(f'energy=1 {CELL} pbc="T T"'), "three flags"),
        (frame(f'energy=1 {CELL} stress="1 2 3"'), "not 6 or 9"),
        ("3\nenergy=1\nH 0 0 0\n", "2 lines short"),
        ("0\nenergy=0\n", "count of atoms from 1"),
        ("2" + qm9_text()[1:], "more than the 2 atoms"),
        (qm9_text().replace("\t6.002", ""), "17 fields"),
    ],
)
def test_a_bad_frame_is_refused_with_its_place_and_cause(text, cause):
    message = refusal(put("a.xyz", frame() + text))
    assert message.startswith("a.xyz, frame 1 (line 4): ")
    assert cause in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html>", "a web page"),
        (frame().encode("utf-16"), "Save it as UTF-8"),
        (frame().replace("\n", "\r"), "carriage return"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04\xff\x00", "cut short or damaged"),
    ],
)
def test_a_file_of_another_kind_is_refused_as_what_it_is(content, cause):
    assert cause in refusal(put("a.xyz", content))


@pytest.mark.parametrize("name", ["a.xyz", "a.xyz.gz", "a.npz", "a.tar.bz2", "a.zip", "download"])
def test_a_web_page_is_refused_whatever_it_was_saved_as(name):
    assert refusal(put(name, "\n<html>Log in</html>")).startswith(f"{name}: this is a web page")


def test_a_file_in_no_known_format_is_refused_with_those_that_are():
    assert "potflow reads extxyz, QM9, VASP" in refusal(put("a.dat", "step energy\n0 -1.5\n"))


@pytest.mark.parametrize("name", ["A.XYZ", "a.ExtXyz", "a", "a.txt", "a.npz", "a.gz", "OUTCAR"])
@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize(("text", "energy"), [(frame(), -1.5), (qm9_text(), -76.404702 * units.Ha)])
def test_a_format_is_known_by_content_whatever_the_name(name, in_folder, text, energy):
    path = put(f"d/{name}", text)
    assert [s.energy for s in read("d" if in_folder else path)] == [energy]


def test_a_file_that_may_be_cut_inside_its_last_number_is_warned_of(caplog):
    text = frame(atom="H 0.0000 0.0000 1.2345")
    read_one(text[:-1])
    assert not caplog.messages
    read_one(text[:-3])
    assert len(caplog.messages) == 1
    assert caplog.messages[0].startswith("a.xyz: the last line has no line end")
