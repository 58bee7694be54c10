"""The dress comes from where the config says: a fit, isolated atoms, or given values."""

from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule

from potflow.config import Dressing
from potflow.data.catalogue import Catalogue
from potflow.data.dressing import choose_dress, isolated_atoms_in
from potflow.errors import PotflowError
from samples import decode_sources, extxyz_text, labelled, put, reference, refusal

ATOMS = {"H": -13.5, "O": -2040.25}
# Bound by 1 eV for each H and 2 eV for each O, which a fit takes into the dress.
BOUND = {"H": -14.5, "O": -2042.25}
MOLECULES = [
    labelled(molecule(formula), energy=sum(BOUND[symbol] for symbol in Atoms(formula).symbols))
    for formula in ("H2O", "H2", "O2")
]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lone(energies, kind="IsolatedAtom"):
    return [labelled(Atoms(s, info={"config_type": kind}), energy=e) for s, e in energies.items()]


def dress_for(setting, frames=(), atoms=None, unit=1.0):
    counts = decode_sources(put("a.xyz", extxyz_text([*frames, *MOLECULES])))
    isolated = counts["isolated_atoms"]
    if atoms:
        decode_sources(put("atoms.xyz", extxyz_text(atoms)), folder="atoms", role="atoms")
        isolated = isolated_atoms_in(Catalogue.load(Path("atoms")))
    catalogue, dressing = Catalogue.load(Path("decoded")), Dressing.model_validate(setting)
    rows = np.arange(len(catalogue))
    return choose_dress(dressing, catalogue, rows, isolated, unit, "d.dress").to_json()


@pytest.mark.parametrize("kind", ["IsolatedAtom", "isolated_atom"])
def test_isolated_atoms_stay_out_of_the_structures_and_their_counts(kind):
    counts = decode_sources(put("a.xyz", extxyz_text([*lone(ATOMS, kind), *MOLECULES])))
    assert Catalogue.load(Path("decoded")).ids.tolist() == [b"a.xyz@2", b"a.xyz@3", b"a.xyz@4"]
    assert (counts["read"], counts["structures"], counts["with_energy"]) == (5, 3, 3)
    assert counts["isolated_atoms"] == {"H": [("a.xyz@0", -13.5)], "O": [("a.xyz@1", -2040.25)]}


def test_published_solvents_have_three_isolated_atoms():
    path = reference("mixed/solvents/solvent_xtb_train_200.xyz")
    counts = decode_sources(path)
    assert (counts["structures"], list(counts["isolated_atoms"])) == (200, ["H", "C", "O"])


@pytest.mark.parametrize(
    ("setting", "frames", "origin", "energies"),
    [
        ("auto", [], "fit", BOUND),
        ("auto", lone(ATOMS), "isolated_atoms", ATOMS),
        ("isolated_atoms", lone(ATOMS | {"C": -1000.0}), "isolated_atoms", ATOMS),
        ("fit", lone(ATOMS), "fit", BOUND),
        ({"O": -2041, "H": -13, "C": -1000}, lone(ATOMS), "given", {"H": -13, "O": -2041}),
    ],
)
def test_each_setting_gives_its_own_energies(setting, frames, origin, energies, caplog):
    dress = dress_for(setting, frames)
    assert (dress["origin"], dress["transferable"]) == (origin, True)
    assert dress["energies"] == pytest.approx(energies, abs=1e-9)
    assert not caplog.messages


@pytest.mark.parametrize("kind", ["IsolatedAtom", "unmarked"])
def test_a_source_of_single_atoms_wins_over_those_in_the_data(kind):
    dress = dress_for({"source": "atoms.xyz"}, lone(BOUND), atoms=lone(ATOMS, kind))
    assert (dress["origin"], dress["energies"]) == ("isolated_atoms", ATOMS)


def test_a_source_of_single_atoms_needs_none_of_the_datasets_other_labels(caplog):
    keys = {"energy": "E", "forces": "F", "virial": "W"}
    counts = decode_sources(put("a.xyz", "1\nE=-13.5\nH 0 0 0\n"), keys=keys, role="atoms")
    assert (counts["with_energy"], caplog.messages) == (1, [])


def test_given_energies_are_in_the_datasets_unit(caplog):
    dress = dress_for({"H": -0.5, "O": -75.0}, unit=27.2)
    assert dress["energies"] == pytest.approx({"H": -13.6, "O": -2040.0})
    assert not caplog.messages


@pytest.mark.parametrize("without_energy", [0, 5])
def test_energies_in_another_unit_are_warned_of(without_energy, caplog):
    others = [labelled(molecule("H2"), forces=np.ones((2, 3)))] * without_energy
    dress_for({"H": -0.5, "O": -75.0}, others)
    assert "more than any binding" in caplog.messages[-1]


def test_isolated_atoms_of_only_some_elements_give_a_fit_and_a_warning(caplog):
    assert dress_for("auto", lone({"H": -13.5}))["origin"] == "fit"
    assert caplog.messages == [
        "d.dress: there is no isolated atom of O, so the dress is fitted instead."
    ]


def test_calculations_of_one_atom_may_differ_by_rounding():
    dress = dress_for("auto", lone(ATOMS) + lone({"H": -13.5001}))
    assert dress["energies"] == ATOMS | {"H": -13.5001}


@pytest.mark.parametrize(
    ("setting", "frames", "atoms", "message"),
    [
        ({"H": -13}, [], None, "d.dress: has nothing for O. Add its energy"),
        ("isolated_atoms", [], None, "nothing for H, O. Add a frame with `config_type=Isolated"),
        ({"source": "x"}, lone(ATOMS), lone({"H": -13.0}), "nothing for O. Add an atom of it"),
        ({"source": "x"}, [], lone(ATOMS) + MOLECULES, "atoms.xyz@2: .* only single atoms"),
        ("auto", lone(ATOMS) + lone({"H": -13.0}), None, "a.xyz@0 and a.xyz@2: .* 0.5 eV apart"),
        ("auto", lone({"H2": -30.0}), None, "a.xyz@0: is marked IsolatedAtom, but"),
    ],
)
def test_a_dress_that_cannot_be_had_is_refused(setting, frames, atoms, message):
    with pytest.raises(PotflowError, match=message):
        dress_for(setting, frames, atoms)


def test_isolated_atoms_alone_are_no_dataset():
    assert "`dress: {source: ...}`" in refusal(put("a.xyz", extxyz_text(lone(ATOMS))))
