"""A file's own units win, then the config's, and numbers that fit neither are warned of."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule

import potflow
from potflow.errors import PotflowError
from samples import (
    CELL,
    DEMO,
    dimer_text,
    extxyz_text,
    first_members,
    labelled,
    put,
    rattled,
    read,
    read_one,
    reference,
    refusal,
    tar_bytes,
    warnings_in,
)

HARTREE, BOHR, KCAL, GPA = 27.211386, 0.5291772, 0.04336410, 1 / 160.21766


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("label", ['stress="1 1 1 0 0 0"', 'virial="-24 -24 -24 0 0 0"'])
@pytest.mark.parametrize(
    ("stated", "given"),
    [
        ("", {"energy": "Hartree", "length": "Bohr"}),
        ("energy_unit=Hartree length_unit=Bohr", {}),
        ('Energy_Units="ha"', {"length": "BOHR"}),
    ],
)
def test_forces_and_stress_follow_the_units_of_energy_and_length(label, stated, given):
    structure = read_one(
        dimer_text(f"energy=2 {CELL} {label} {stated}", forces="3 0 0"), units=given
    )
    assert structure.energy == pytest.approx(2 * HARTREE)
    assert structure.positions[1, 0] == pytest.approx(1.25 * BOHR)
    assert structure.cell[0, 0] == pytest.approx(4 * BOHR)
    assert structure.forces[0, 0] == pytest.approx(3 * 51.42207)
    assert structure.stress[0] == pytest.approx(183.6315)


@pytest.mark.parametrize(
    ("stated", "given"),
    [("", {"forces": "Ha/Bohr", "stress": "GPa"}), ("force_unit=Ha/Bohr stress_unit=GPa", {})],
)
def test_forces_and_stress_may_have_units_of_their_own(stated, given):
    text = dimer_text(f'energy=2 {CELL} stress="1 1 1 0 0 0" {stated}', forces="1 0 0")
    structure = read_one(text, units=given)
    assert (structure.energy, structure.positions[1, 0]) == (2, 1.25)
    assert (structure.forces[0, 0], structure.stress[0]) == pytest.approx((51.42207, GPA))


@pytest.mark.parametrize(
    ("keys", "size"),
    [
        ("energy=1 energy_unit=kcal/mol", KCAL),
        ("energy=1 energy_unit=a.u.", HARTREE),
        ("energy=1 units=Hartree", HARTREE),
        ("REF_energy=1 REF_energy_unit=Ry", HARTREE / 2),
        ("REF_energy=1 ref_energy_unit=Ry", HARTREE / 2),
        ("dft_energy=7 dft_free_energy=1 dft_energy_unit=Ha", HARTREE),
        ("energy=1 Ha", HARTREE),
        ("E = 1 a.u.", HARTREE),
        ("Step 0, t=0.00 fs, E_Pot=1.0 Hartree, Unit is Angstrom", HARTREE),
        ("energy_hartree=1", HARTREE),
        ("Energy(kcal/mol)=1", KCAL),
        ("energy=1 dipole_unit=Debye time_unit=fs", 1),
    ],
)
def test_an_energy_has_the_unit_that_its_frame_states(keys, size):
    assert read_one(dimer_text(keys, forces="0 0 0")).energy == pytest.approx(size)


@pytest.mark.parametrize(
    ("keys", "energy", "force"),
    [
        ("energy=1 units=a.u.", HARTREE, HARTREE / BOHR),
        ("energy=1 Hartrees", HARTREE, HARTREE),
        ("energy=1 kcal", KCAL, KCAL),
        ("energy=1 units=real", KCAL, KCAL),
        (r'energy=1 units="_JSON {\"energy\": \"Ha\"}"', HARTREE, HARTREE),
    ],
)
def test_a_loosely_stated_unit_is_never_passed_over_in_silence(keys, energy, force, caplog):
    try:
        structure = read_one(dimer_text(keys, forces="0.01 0 0"))
    except PotflowError as error:
        assert "unit" in str(error)
    else:
        right = (structure.energy, 100 * structure.forces[0, 0]) == pytest.approx((energy, force))
        assert right or any("unit" in warning for warning in warnings_in(caplog))


def test_a_stress_has_the_unit_in_its_name():
    text = dimer_text(f'energy=1 {CELL} stress_GPa="0.1 0.1 0.1 0 0 0"')
    assert read_one(text).stress[0] == pytest.approx(0.1 * GPA)


def test_each_frame_of_a_joined_file_keeps_its_own_unit():
    text = dimer_text("energy=1 energy_unit=Ha") + dimer_text("energy=1 energy_unit=meV")
    assert [s.energy for s in read(put("a.xyz", text))] == pytest.approx([HARTREE, 1e-3])


@pytest.mark.parametrize(("given", "warnings"), [("hartree", 0), ("kcal/mol", 1)])
def test_a_stated_unit_wins_over_the_config_which_is_told(given, warnings, caplog):
    text = dimer_text("energy=1 energy_unit=Ha")
    assert read_one(text, units={"energy": given}).energy == pytest.approx(HARTREE)
    assert [f"not the {given}" in warning for warning in warnings_in(caplog)] == [True] * warnings


def test_a_stated_unit_that_is_unknown_is_asked_for():
    put("a.xyz", dimer_text("energy=1 energy_unit=kcal"))
    assert "`units: {energy: UNIT}`" in refusal("a.xyz", on_error="skip")
    assert read("a.xyz", units={"energy": "kcal/mol"})[0].energy == pytest.approx(KCAL)


def silicon(length=1.0, energy=1.0, forces=1.0, stress=1.0):
    """Ten frames, with each quantity multiplied by its argument."""
    frames = []
    for atoms in rattled(bulk("Si", cubic=True), 10, energy=-5, spread=0.02):
        labels = atoms.calc.results
        atoms = Atoms(atoms.numbers, atoms.positions * length, cell=atoms.cell * length, pbc=True)
        pressure = np.array([2, 2, 2, 0.1, 0, 0]) * units.GPa
        values = labels["energy"] * energy, labels["forces"] * forces, pressure * stress
        frames.append(
            labelled(atoms, **dict(zip(("energy", "forces", "stress"), values, strict=True)))
        )
    return put("a.xyz", extxyz_text(frames))


@pytest.mark.parametrize(
    ("factors", "label", "remedy"),
    [
        (
            {"length": 1 / BOHR},
            "distances",
            {"length": "Bohr", "forces": "eV/A", "stress": "eV/A^3"},
        ),
        ({"length": 0.1}, "distances", {"length": "nm", "forces": "eV/A", "stress": "eV/A^3"}),
        ({"forces": 1000}, "forces", {"forces": "meV/A"}),
        ({"forces": 1 / 51.42207}, "forces", {"forces": "Ha/Bohr"}),
        ({"energy": 96.485, "forces": 96.485}, "forces", {"energy": "kJ/mol", "stress": "eV/A^3"}),
        ({"energy": 1 / HARTREE}, "energy", {"energy": "Ha", "forces": "eV/A", "stress": "eV/A^3"}),
        ({"stress": 1 / GPA}, "stress", {"stress": "GPa"}),
        ({"stress": 1e4 / GPA}, "stress", {"stress": "bar"}),
    ],
)
def test_numbers_in_another_unit_are_warned_of_until_it_is_given(factors, label, remedy, caplog):
    read(silicon(**factors))
    assert any(w.startswith("a.xyz: ") and label in w and "units" in w for w in caplog.messages)
    caplog.clear()
    read("a.xyz", units=remedy)
    assert not caplog.messages


def test_gradients_under_the_name_of_forces_are_warned_of(caplog):
    read(silicon(forces=-1))
    (warning,) = caplog.messages
    assert "-1 times the work" in warning and "sign" in warning


def test_one_file_in_bohr_is_found_among_sound_ones(caplog):
    read(
        silicon(length=1 / BOHR, forces=BOHR),
        put("b.xyz", extxyz_text(rattled(molecule("CH4"), 90))),
    )
    (warning,) = caplog.messages
    assert warning.startswith("a.xyz: the distances are implausible")


SPARSE = {
    "argon": [bulk("Ar")],
    "caesium": [bulk("Cs")],
    "hydrogen": [molecule("H2")],
    "a lone atom": [Atoms("O")],
    "a lone atom in a box": [Atoms("O", cell=[15, 15, 15], pbc=True)],
    "a dimer's curve": [Atoms("Si2", [[0, 0, 0], [r, 0, 0]]) for r in np.linspace(1.6, 6, 23)],
    "a scan of volumes": [bulk("Cu", a=a) for a in np.linspace(3, 6, 13)],
}


@pytest.mark.parametrize("matter", SPARSE)
def test_sparse_matter_in_angstrom_is_not_warned_of(matter, caplog):
    read(put("a.xyz", extxyz_text([labelled(atoms.copy(), energy=-1) for atoms in SPARSE[matter]])))
    assert not caplog.messages


@pytest.mark.parametrize(
    ("name", "frames", "checked", "energy", "force"),
    [
        ("silicon/train.xyz", 214, 0, -295.49753016, -2.98187262),
        ("carbon", 100, 0, -632.106478, 1.84408021),
        ("mixed/solvents", 203, 3, -1602.093208085, 3.62106606),
    ],
)
def test_published_data_gives_its_values_and_no_warning(
    name, frames, checked, energy, force, caplog
):
    structures = list(potflow.read(reference(name)))
    assert len(structures) == frames
    assert (structures[checked].energy, structures[checked].forces[0, 0]) == pytest.approx(
        (energy, force), abs=1e-8
    )
    assert not warnings_in(caplog)


def test_qm9_gives_no_warning(caplog):
    assert len(read(put("a.tar", tar_bytes(first_members(DEMO, 250))))) == 250
    assert not caplog.messages


def test_a_unit_in_the_first_frame_alone_is_not_passed_over_in_the_others():
    put("a.xyz", "1\nenergy=-0.5 units=Hartree\nH 0 0 0\n1\nenergy=-0.4\nH 0 0 0\n")
    assert "some frames state their energy in Hartree" in refusal("a.xyz")
    assert read("a.xyz", units={"energy": "Ha"})[1].energy == pytest.approx(-0.4 * 27.211386)


@pytest.mark.parametrize("energy", ['energy="-1 Ha"', "energy=-1 (in Hartree)"])
def test_forces_beside_an_energy_in_hartree_are_not_guessed_in_silence(energy, caplog):
    put("a.xyz", f"1\n{energy} Properties=species:S:1:pos:R:3:forces:R:3\nH 0 0 0 0.1 0 0\n")
    assert read("a.xyz")[0].energy == pytest.approx(-27.211386)
    assert "`units: {forces: H" in caplog.text


@pytest.mark.parametrize(
    "key", ["EnergyUnit", '"energy unit"', "'energy unit'", "Energy.Units", "UnitOfEnergy"]
)
def test_the_key_of_a_unit_may_be_spelt_in_any_way(key, caplog):
    structure = read_one(dimer_text(f"energy=-2 {key}=Ha LengthUnit=Bohr"))
    assert structure.energy == pytest.approx(-2 * HARTREE)
    assert structure.positions[1, 0] == pytest.approx(1.25 * BOHR)


@pytest.mark.parametrize("name", ["OUTCAR.h2o.md.10", "MoS2.traj"])
def test_a_small_stress_in_gpa_is_warned_of_in_a_sparse_cell(name, caplog):
    true = list(potflow.read(reference(f"mixed/dpdata/{name}")))

    def written(unit):
        frames = [
            labelled(s.to_atoms(), energy=s.energy, forces=s.forces, stress=s.stress / unit)
            for s in true
        ]
        return put("a.xyz", extxyz_text(frames))

    read(written(1))
    assert read(written(GPA), units={"stress": "GPa"})[0].stress == pytest.approx(true[0].stress)
    assert not warnings_in(caplog)
    read("a.xyz")
    (warning,) = warnings_in(caplog)
    assert "`units: {stress: GPa}`" in warning


def test_a_stretched_sheet_is_not_warned_of_once_its_unit_is_given(caplog):
    sheet = Atoms("C2", [[0, 0, 0], [1.5, 0, 0]], cell=[3, 2, 20], pbc=True)
    put("a.xyz", extxyz_text([labelled(sheet, energy=-18, stress=[0.08, 0.08, 0, 0, 0, 0])]))
    read("a.xyz", units={"stress": "eV/angstrom^3"})
    assert not caplog.messages
    read("a.xyz")
    assert "the stress is implausible" in caplog.text


@pytest.mark.parametrize(("unit", "warned"), [(1, False), (KCAL, True)])
def test_an_energy_below_that_of_all_its_electrons_is_warned_of(unit, warned, caplog):
    read(put("a.xyz", extxyz_text([labelled(molecule("H2O"), energy=-76.4 * HARTREE / unit)])))
    assert ("the energy is implausible" in caplog.text) == warned
