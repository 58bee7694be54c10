"""Each source of a list may have its own keys, units, cell and labels to ignore."""

import numpy as np
import pytest
from ase import units
from ase.geometry import cell_to_cellpar

from samples import CELL, dimer_text, put, read, read_one, refusal

STRESSED = f'{CELL} stress="0.1 0.1 0.1 0 0 0"'


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_sources_keys_and_units_are_its_own_and_the_rest_are_the_datasets():
    for name in "ab":
        put(f"{name}.xyz", dimer_text(f"x={-2 * units.Hartree} y=-2", f="0.5 0 0", g="7 7 7"))
    own = {"path": "b.xyz", "keys": {"energy": "y"}, "units": {"energy": "Ha"}}
    first, second = read("a.xyz", own, keys={"energy": "x", "forces": "f"})
    assert first.energy == second.energy == -2 * units.Hartree
    assert (first.forces[0, 0], second.forces[0, 0]) == (0.5, 0.5 * units.Hartree)


def test_a_sources_virial_displaces_the_datasets_stress():
    put("a.xyz", dimer_text(f'energy=1 {CELL} s="0.1 0 0 0 0 0"'))
    put("b.xyz", dimer_text(f'energy=1 {CELL} s="7 0 0 0 0 0" w="-2.4 0 0 0 0 0"'))
    structures = read("a.xyz", {"path": "b.xyz", "keys": {"virial": "w"}}, keys={"stress": "s"})
    assert [s.stress[0] for s in structures] == pytest.approx([0.1, 0.1])


@pytest.mark.parametrize("order", [1, -1])
def test_a_file_keeps_its_own_settings_within_a_listed_folder(order):
    put("d/a.xyz", dimer_text("energy=-2"))
    put("d/b.xyz", dimer_text("energy=-2000"))
    sources = ["d", {"path": "d/b.xyz", "units": {"energy": "meV"}}][::order]
    assert [s.energy for s in read(*sources)] == [-2, -2]


def test_a_file_listed_with_two_units_is_refused():
    put("a.xyz", dimer_text())
    sources = [{"path": "a.xyz", "units": {"energy": unit}} for unit in ("Ha", "Ry")]
    assert refusal(*sources).startswith("a.xyz: listed twice, with two units")


def test_a_sources_key_must_be_in_that_source():
    put("a.xyz", dimer_text(dft_forces="1 1 1"))
    put("b.xyz", dimer_text())
    assert "`dft_forces`" in refusal("a.xyz", {"path": "b.xyz", "keys": {"forces": "dft_forces"}})


@pytest.mark.parametrize(
    ("ignore", "left"),
    [
        ("energy", ["forces", "stress"]),
        ("Force", ["energy", "stress"]),
        ("virial", ["energy", "forces"]),
        (["energy", "stress"], ["forces"]),
    ],
)
def test_an_ignored_label_is_absent_from_that_source_alone(ignore, left, caplog):
    for name in "ab":
        put(f"{name}.xyz", dimer_text(f"energy=1 {STRESSED}", forces="1 1 1"))
    labels = ["energy", "forces", "stress"]
    structures = read("a.xyz", {"path": "b.xyz", "ignore": ignore})
    assert [[x for x in labels if getattr(s, x) is not None] for s in structures] == [labels, left]
    assert not caplog.messages


@pytest.mark.parametrize("keys", ["energy=nan", "dft_energy=1 gap_energy=2"])
def test_an_ignored_label_need_not_be_sound(keys):
    assert read_one(dimer_text(keys, forces="1 1 1"), ignore="energy").energy is None


def test_ignoring_a_frames_only_label_is_refused():
    assert "its energy is ignored" in refusal(put("a.xyz", dimer_text()), ignore="energy")


@pytest.mark.parametrize(
    ("cell", "parameters"),
    [
        (5, [5, 5, 5, 90, 90, 90]),
        ([5, 6, 7], [5, 6, 7, 90, 90, 90]),
        ("5 6 7 80 90 120", [5, 6, 7, 80, 90, 120]),
        ([[0, 5, 0], [6, 0, 0], [0, 0, 7]], [5, 6, 7, 90, 90, 90]),
    ],
)
def test_a_given_cell_is_in_angstrom_and_for_frames_without_one(cell, parameters):
    put("a.xyz", dimer_text() + dimer_text(f"energy=1 {CELL}"))
    own = {"path": "a.xyz", "cell": cell, "units": {"length": "Bohr"}}
    given, written, other = read(own, put("b.xyz", dimer_text()), check_energy_zeros=False)
    assert cell_to_cellpar(given.cell) == pytest.approx(parameters) and given.pbc.all()
    assert written.cell == pytest.approx(np.diag([4, 3, 2]) * units.Bohr)
    assert not (other.cell.any() or other.pbc.any())


def test_a_virial_is_divided_by_the_given_cell():
    structure = read_one(dimer_text('energy=1 virial="-2.4 0 0 0 0 0"'), cell=[2, 3, 4])
    assert structure.stress[0] == pytest.approx(0.1)


def test_a_source_of_molecules_can_decline_the_datasets_cell():
    put("b.xyz", dimer_text())
    structures = read(put("a.xyz", dimer_text()), {"path": "b.xyz", "cell": "none"}, cell=9)
    assert [s.pbc.any() for s in structures] == [True, False]
