"""`potflow.read` takes paths and `Atoms`, and gives what training would see."""

from itertools import count, islice
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms

import potflow
from potflow.errors import PotflowError
from samples import assert_same, crystals, dimer_text, labelled, put, rattled

FRAMES = rattled(molecule("H2O"), 4, energy=-5)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def energies(source, **settings):
    return [structure.energy for structure in potflow.read(source, **settings)]


@pytest.mark.parametrize(
    "source",
    [
        lambda: "d",
        lambda: Path("d"),
        lambda: "d/*.xyz",
        lambda: ["d/a.xyz", Path("d/b.xyz")],
        lambda: Path("d").glob("*.xyz"),
        lambda: ({"path": Path("d/a.xyz")}, "d/b.xyz"),
    ],
)
def test_paths_may_be_given_in_any_form(source):
    put("d/a.xyz", dimer_text("energy=1"))
    put("d/b.xyz", dimer_text("energy=1.01"))
    assert energies(source()) == [1, 1.01]


def test_the_settings_of_a_dataset_are_arguments():
    put("a.xyz", "".join(dimer_text(f"energy=7 x={x}", forces="1 1 1") for x in (1, 2, "nan")))
    settings = {"keys": {"energy": "x"}, "units": {"energy": "Ha"}, "ignore": ["forces"], "cell": 9}
    (one,) = potflow.read("a.xyz", exclude=put("list", "a.xyz@0"), on_error="skip", **settings)
    assert (one.id, one.energy, one.forces, one.cell[0, 0]) == ("a.xyz@1", 2 * units.Ha, None, 9)


@pytest.mark.parametrize("container", [list, tuple, iter])
def test_atoms_keep_every_digit_and_gain_no_label(container):
    frames = [*crystals(lambda atoms: -1e5 / 3), *FRAMES]
    assert_same(potflow.read(container(frames)), frames)


def test_one_atoms_is_a_source_and_so_is_what_was_read():
    assert_same(potflow.read(potflow.read(FRAMES[0])), FRAMES[:1])


def test_paths_and_atoms_may_be_mixed():
    assert energies([put("a.xyz", dimer_text()), FRAMES[0]]) == [-1.5, FRAMES[0].get_total_energy()]


def test_labels_in_info_and_arrays_are_found_and_converted_on_a_copy():
    atoms = molecule("CO")
    atoms.info["REF_energy"], atoms.arrays["REF_forces"] = -2, np.full((2, 3), 0.5)
    (structure,) = potflow.read(atoms, units={"energy": "Ry"})
    assert (structure.energy, structure.forces[1, 2]) == (-2 * units.Ry, 0.5 * units.Ry)
    assert (atoms.arrays["REF_forces"] == 0.5).all()


def test_a_stress_given_as_a_matrix_comes_in_voigt_order():
    atoms = labelled(bulk("Si"), energy=1, stress=np.array([[1, 6, 5], [6, 2, 4], [5, 4, 3]]) / 64)
    assert (64 * next(potflow.read(atoms)).stress).tolist() == [1, 2, 3, 4, 5, 6]


def test_a_constraint_never_zeroes_a_force():
    atoms = labelled(molecule("CO"), energy=1, forces=np.ones((2, 3)))
    atoms.set_constraint(FixAtoms([0]))
    assert not atoms.get_forces()[0].any()
    assert next(potflow.read(atoms)).forces.all()


def test_a_generator_may_move_one_atoms_on_as_dynamics_does():
    expected = []

    def steps():
        atoms = bulk("Cu", cubic=True)
        atoms.calc = EMT()
        for seed in range(3):
            atoms.rattle(0.02, seed)
            labels = {"forces": atoms.get_forces(), "energy": atoms.get_potential_energy()}
            expected.append(labelled(atoms.copy(), stress=atoms.get_stress(), **labels))
            yield atoms

    assert_same(list(potflow.read(steps())), expected)


def test_a_shared_calculator_does_not_give_its_last_results_to_all():
    frames, calculator = [bulk("Cu", a=a) for a in (3.5, 3.7)], EMT()
    for atoms in frames:
        atoms.calc = calculator
        atoms.get_potential_energy()
    with pytest.raises(PotflowError, match="atoms, frame 0: no energy"):
        energies(frames)


def test_an_endless_generator_is_read_as_it_is_needed(monkeypatch):
    monkeypatch.setattr("potflow.data.intake.TASK_ATOMS", 10)

    def endless():
        for number in count():
            assert number < 100
            yield labelled(molecule("CO"), energy=number)

    assert [s.energy for s in islice(potflow.read(endless()), 3)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        ([], {}, "the source is empty"),
        (iter([]), {}, "the source is empty"),
        (None, {}, "NoneType is no source"),
        ([FRAMES[0], 3], {}, "int is no source"),
        ("absent.xyz", {}, "absent.xyz: no such file"),
        (molecule("CO"), {}, "no energy"),
        ([FRAMES[0], labelled(molecule("CO"), energy=np.nan)], {}, "frame 1: NaN"),
        (FRAMES, {"units": {"energy": "joule"}}, "no unit of energy"),
        (FRAMES, {"keys": {"enrgy": "E"}}, "enrgy"),
    ],
)
def test_a_refusal_is_a_potflow_error_with_its_cause(source, settings, cause):
    with pytest.raises(PotflowError, match=cause):
        energies(source, **settings)


def test_an_energy_in_info_that_is_not_the_calculators_is_warned_of(caplog):
    atoms = labelled(molecule("H2O"), energy=-1)
    atoms.info["energy"] = -1.0
    assert energies(atoms) == [-1] and not caplog.messages
    atoms.info["energy"] = -2.0
    assert energies(atoms) == [-1] and "`keys: {energy: info_energy}`" in caplog.text
    assert energies(atoms, keys={"energy": "info_energy"}) == [-2]


def test_forces_and_stress_that_are_not_the_calculators_are_warned_of(caplog):
    atoms = labelled(bulk("Si"), energy=-1, forces=np.ones((2, 3)), stress=[0.01] * 3 + [0] * 3)
    atoms.arrays["forces"], atoms.info["stress"] = np.ones((2, 3)), 0.01 * np.eye(3)
    assert energies(atoms) == [-1] and not caplog.messages
    atoms.arrays["forces"], atoms.info["stress"] = np.zeros((2, 3)), 0.02 * np.eye(3)
    (structure,) = potflow.read(atoms)
    assert (structure.forces[0, 0], structure.stress[0]) == (1, 0.01)
    assert "`arrays_forces`" in caplog.text and "`info_stress`" in caplog.text


def test_results_outlast_wrapping_and_shifting_but_no_other_move():
    atoms = bulk("Cu", cubic=True)
    atoms.rattle(0.1)
    atoms.calc = EMT()
    energy = atoms.get_potential_energy()
    atoms.translate([-1, 0.3, 9])
    atoms.wrap()
    assert energies(atoms) == [energy]
    atoms.positions[0, 0] += 1e-4
    with pytest.raises(PotflowError, match="changed since its calculator ran"):
        energies(atoms)


@pytest.mark.parametrize("name", ["a.xyz", "a.traj", "a.db", None])
def test_initial_charges_add_up_to_the_total_charge(name, caplog):
    frames = rattled(molecule("H2O"), 2, energy=-5)
    frames[1].set_initial_charges([0.5, 0.25, 0.25])
    labelled(frames[1], **frames[1].calc.results)
    if name:
        ase.io.write(name, frames)
    assert list(potflow.read(name or frames))[1].charge == 1
    assert "mixed total charges (1 of 0, 1 of 1)" in caplog.text
