"""QM9 and extxyz files give the numbers that they hold, in eV and Å, or a clear refusal."""

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk, fcc111
from ase.stress import voigt_6_to_full_3x3_stress
from numpy.testing import assert_allclose, assert_array_equal

from samples import (
    DEMO,
    extxyz_text,
    first_members,
    labelled,
    molecules,
    put,
    qm9_text,
    read,
    reference,
    refusal,
    tar_bytes,
)

CELL = 'Lattice="2 0 0 0 3 0 0 0 4"'
FORCES = "Properties=species:S:1:pos:R:3:forces:R:3"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frame(comment="energy=-1.5", atom="H 0 0 0"):
    return f"1\n{comment}\n{atom}\n"


def read_one(text, **options):
    (structure,) = read(put("a.xyz", text), **options)
    return structure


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


def test_qm9s_units_can_be_stated_but_not_contradicted():
    assert read_one(qm9_text(), units={"energy": "Ha"}).energy == -76.404702 * units.Hartree
    assert "in Hartree" in refusal("a.xyz", units={"energy": "eV"})
    assert "in angstrom" in refusal("a.xyz", units={"length": "bohr"})
    assert "QM9 has no forces" in refusal("a.xyz", keys={"forces": "F"})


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
@pytest.mark.parametrize("cell", [CELL, 'Lattice="0 3 0 2 0 0 0 0 4"'])
def test_stress_and_virial_come_out_in_ases_sign_and_order(cell, label):
    assert_allclose(read_one(frame(f"energy=0 {cell} {label}")).stress, [1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize("label", ['stress="1 1 1 0 0 0"', 'virial="-24 -24 -24 0 0 0"'])
def test_forces_and_stress_follow_the_units_of_energy_and_length(label):
    text = frame(f"energy=2 {CELL} {label} {FORCES}", "H 1 0 0 3 0 0")
    structure = read_one(text, units={"energy": "Hartree", "length": "Bohr"})
    assert structure.energy == pytest.approx(2 * 27.211386)
    assert structure.positions[0, 0] == pytest.approx(0.5291772)
    assert structure.cell[2, 2] == pytest.approx(4 * 0.5291772)
    assert structure.forces[0, 0] == pytest.approx(3 * 51.42207)
    assert structure.stress[0] == pytest.approx(183.6315)


def test_a_named_key_wins_over_the_usual_one():
    comment = f'energy=1 E=2 {CELL} stress="1 1 1 1 1 1" W="48 0 0 0 0 0" {FORCES}:F:R:3'
    keys = {"energy": "E", "forces": "F", "virial": "W"}
    structure = read_one(frame(comment, "H 0 0 0 1 1 1 2 2 2"), keys=keys)
    assert (structure.energy, structure.forces[0, 0]) == (2, 2)
    assert structure.stress[0] == pytest.approx(-2)


@pytest.mark.parametrize(
    "text",
    [
        frame().replace("\n", "\r\n"),
        "\ufeff" + frame(),
        "\n" + frame() + "\n  \n",
        frame().rstrip(),
        frame('Energy = "-1.5"', "  h\t0.  +0 0e0  "),
        frame("free_energy=3 energy=-1.5 Properties=pos:R:3:Z:I:1", "0 0 0 1"),
    ],
)
def test_how_a_file_was_typed_or_saved_changes_nothing(text):
    structure = read_one(text)
    assert (structure.energy, structure.numbers.tolist()) == (-1.5, [1])
    assert structure.positions.tolist() == [[0, 0, 0]]


def test_a_missing_energy_is_refused_with_the_keys_to_choose_from():
    message = refusal(put("a.xyz", frame() + frame("config_type=x dft_energy=1")))
    assert message.startswith("a.xyz, frame 1 (line 4): no energy")
    assert "Keys found: config_type, dft_energy" in message
    assert "`keys: {energy: dft_energy}`" in message


@pytest.mark.parametrize("name", ["dft_energy", "TotEnergy", "E", "e_tot", "TOTEN"])
def test_a_file_with_forces_whose_energy_has_another_name_is_refused(name):
    put("good.xyz", frame())
    plain, named = (frame(f"{keys} {FORCES}", "H 0 0 0 1 1 1") for keys in ("", f"a=1 {name}=-2"))
    message = refusal("good.xyz", put("a.xyz", plain + named))
    assert message.startswith(f"a.xyz, frame 1 (line 4): no energy. Keys found: a, {name}.")
    assert f"`keys: {{energy: {name}}}`" in message


@pytest.mark.parametrize(
    "other_keys", ["", 'generation=3 cut_off_energy=650 elec_energy_tol=1e-8 energy_method="PBE"']
)
@pytest.mark.parametrize(
    ("label", "atom"), [(FORCES, "H 0 0 0 1 1 1"), (f'{CELL} stress="1 1 1 0 0 0"', "H 0 0 0")]
)
def test_a_frame_without_energy_is_taken_for_its_other_labels(label, atom, other_keys, caplog):
    assert read_one(frame(f"{label} {other_keys}", atom)).energy is None
    (message,) = caplog.messages
    assert "1 of 1 structures have no energy, such as a.xyz@0" in message


def test_a_frame_without_any_label_is_refused():
    assert "frame 1 (line 4): no energy" in refusal(put("a.xyz", frame() + frame(CELL)))


def test_a_named_energy_may_be_missing_from_some_frames_of_a_file(caplog):
    text = frame("dft_energy=1 gap_energy=2") + frame(f"gap_energy=3 {FORCES}", "H 0 0 0 1 1 1")
    assert [s.energy for s in read(put("a.xyz", text), keys={"energy": "dft_energy"})] == [1, None]
    assert "1 of 2 structures have no energy" in caplog.text


def with_column(name, width=3):
    return frame(
        f"energy=1 Properties=species:S:1:pos:R:3:{name}:R:{width}", "H" + " 0" * (3 + width)
    )


@pytest.mark.parametrize(
    ("text", "label", "name"),
    [
        *[(with_column(name), "forces", name) for name in ("forces_xtb", "REF_forces", "F")],
        (frame(f'energy=1 {CELL} dft_virial="1 0 0 0 1 0 0 0 1"'), "virial", "dft_virial"),
        (frame(f'energy=1 {CELL} REF_stress="1 1 1 0 0 0"'), "stress", "REF_stress"),
    ],
)
def test_a_label_under_another_name_is_warned_of_once_with_the_remedy(text, label, name, caplog):
    sources = put("a.xyz", frame() + 3 * text), put("b.xyz", text)
    read(*sources)
    (message,) = caplog.messages
    assert message.startswith("a.xyz: a frame gives no ") and "2 files" in message
    assert f"`keys: {{{label}: {name}}}`" in message
    last = read(*sources, keys={label: name})[-1]
    assert (last.forces if label == "forces" else last.stress) is not None
    assert len(caplog.messages) == 1


def test_a_file_whose_forces_have_another_name_is_noticed_among_others(caplog):
    read(put("a.xyz", with_column("forces")), put("b.xyz", with_column("dft_force")))
    (message,) = caplog.messages
    assert message.startswith("b.xyz: a frame gives no forces, but has `dft_force`")


@pytest.mark.parametrize(
    "text",
    [
        with_column("force_norm", width=1),
        with_column("force_mask"),
        with_column("frac_pos"),
        frame(f"energy=1 {CELL} calculate_stress=T virial_sigma=0.1"),
        frame('energy=1 dft_virial="1 0 0 0 1 0 0 0 1"'),
    ],
)
def test_what_could_not_be_a_missing_label_is_not_warned_of(text, caplog):
    assert read(put("a.xyz", text))
    assert not caplog.messages


@pytest.mark.parametrize("label", ["energy", "forces", "stress", "virial"])
def test_a_named_key_that_no_frame_has_is_refused(label):
    assert "`typo`" in refusal(put("a.xyz", frame(f"energy=1 {CELL}")), keys={label: "typo"})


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
        ("H 0 0 0\n", "atom count of the frame before"),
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
        (b"\x89HDF\r\n\x1a\n", "reads extxyz, QM9 and npz"),
        (b"PK\x03\x04\xff\x00", "not a whole npz file"),
    ],
)
def test_a_file_of_another_kind_is_refused_as_what_it_is(content, cause):
    assert cause in refusal(put("a.xyz", content))


def test_a_file_that_may_be_cut_inside_its_last_number_is_warned_of(caplog):
    read_one(frame(atom="H 0 0 1.2345"))
    assert not caplog.messages
    read_one(frame(atom="H 0 0 1.2345")[:-3])
    assert len(caplog.messages) == 1
    assert caplog.messages[0].startswith("a.xyz: the last line has no line end")
