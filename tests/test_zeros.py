"""Two codes' energies are refused together, and one code's are not, however they are filed."""

from collections import defaultdict

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule

from samples import (
    decode_sources,
    extxyz_text,
    labelled,
    put,
    rattled,
    read,
    reference,
    refusal,
    tar_bytes,
)

SILICON = bulk("Si", cubic=True)
ORGANIC = ["CH4", "C2H6", "H2O", "CH3OH", "C2H4", "CO2"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, frames):
    return put(name, extxyz_text(frames))


def two_codes(shift, counts=(12, 12)):
    save("d/one.xyz", rattled(SILICON, counts[0], -5.4))
    save("d/two.xyz", rattled(SILICON * (2, 1, 1), counts[1], -5.4 + shift, seed=1))


@pytest.mark.parametrize("shift", [1, -3, 10, -100])
@pytest.mark.parametrize("sources", [["d/one.xyz", "d/two.xyz"], ["d"], ["d/*.xyz"]])
def test_two_codes_are_refused_and_forces_alone_are_offered(shift, sources):
    two_codes(shift)
    message = refusal(*sources)
    assert "d/one.xyz and d/two.xyz" in message and "`ignore: energy`" in message


@pytest.mark.parametrize("counts", [(60, 3), (2, 40)])
def test_a_few_frames_from_another_code_are_enough(counts):
    two_codes(2, counts)
    assert "different zeros" in refusal("d")


def test_two_codes_in_one_archive_are_refused():
    members = {f"{e}.xyz": extxyz_text(rattled(SILICON, 6, -e)) for e in (5, 107)}
    assert "different zeros" in refusal(put("a.tar", tar_bytes(members)))


def test_two_codes_with_a_folder_of_single_frames_each_are_refused():
    for code, energy in [("one", -5.4), ("two", -107)]:
        for number, atoms in enumerate(rattled(SILICON, 8, energy)):
            save(f"d/{code}/{number}.xyz", [atoms])
    assert "different zeros" in refusal("d")


def test_zeros_that_differ_by_element_are_refused_though_the_mean_shift_is_small():
    for name, zeros in [("one", {"H": 0, "C": 0, "O": 0}), ("two", {"H": 10, "C": -25, "O": -20})]:
        frames = []
        for formula in ORGANIC:
            atoms = molecule(formula)
            frames += rattled(atoms, 3, np.mean([zeros[symbol] for symbol in atoms.symbols]))
        save(f"d/{name}.xyz", frames)
    assert "different zeros" in refusal("d")


def test_each_remedy_of_the_refusal_works(caplog):
    two_codes(100)
    structures = read("d/one.xyz", {"path": "d/two.xyz", "ignore": "energy"})
    assert [s.energy is None for s in structures] == [False] * 12 + [True] * 12
    assert all(s.forces is not None for s in structures)
    assert decode_sources("d", check_energy_zeros=False)["with_energy"] == 24
    assert not caplog.messages


def test_a_smaller_shift_between_like_structures_is_warned_of(caplog):
    two_codes(0.5)
    decode_sources("d")
    (warning,) = caplog.messages
    assert "different zeros" in warning


def dimers():
    lengths = np.linspace(1.8, 4.5, 12)
    energies = -1.6 + 3.2 * ((1 - np.exp(-1.5 * (lengths - 2.25))) ** 2 - 1)
    pairs = zip(lengths, energies, strict=True)
    return [labelled(Atoms("Si2", [[0, 0, 0], [r, 0, 0]]), energy=e) for r, e in pairs]


ONE_CODE = {
    "dimers": dimers,
    "a lone atom": lambda: [labelled(Atoms("Si"), energy=-0.8)],
    "another phase": lambda: rattled(bulk("Si", "fcc", 3.87, cubic=True), 8, -4.9),
    "a hotter run": lambda: rattled(SILICON, 8, -5.4, spread=0.08),
    "another element": lambda: rattled(bulk("C", cubic=True), 8, -155),
    "a compound": lambda: rattled(bulk("SiC", "zincblende", 4.36, cubic=True), 8, -80),
}


@pytest.mark.parametrize("other", ONE_CODE)
def test_other_matter_from_one_code_is_taken_beside_a_crystal(other):
    save("d/crystal.xyz", rattled(SILICON, 12, -5.4))
    frames = ONE_CODE[other]()
    save("d/other.xyz", frames)
    assert decode_sources("d")["with_energy"] == 12 + len(frames)


@pytest.mark.parametrize("count", [5, 12])
def test_one_outlier_in_a_folder_of_single_frames_is_no_other_code(count):
    frames = rattled(SILICON, count, -5.4)
    frames[2].calc.results["energy"] += 40
    for number, atoms in enumerate(frames):
        save(f"d/{number}.xyz", [atoms])
    assert decode_sources("d")["structures"] == count


def save_apart(name, key):
    """The published frames, in a file for each value of `key`."""
    groups = defaultdict(list)
    for atoms in ase.io.read(reference(name), ":"):
        groups[key(atoms)].append(atoms)
    for value, frames in groups.items():
        save(f"d/{value}.xyz", frames)
    assert len(groups) > 1


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("silicon/train.xyz", lambda atoms: atoms.info["config_type"]),
        ("silicon/train.xyz", lambda atoms: round(atoms.get_potential_energy() / len(atoms), 1)),
        ("mixed/solvents/solvent_xtb_train_200.xyz", lambda atoms: atoms.get_chemical_formula()),
        ("mixed/solvents/solvent_xtb_train_200.xyz", lambda atoms: len(atoms) // 15),
    ],
    ids=["silicon by kind", "silicon by energy", "solvents by formula", "solvents by size"],
)
def test_published_data_cut_into_files_is_one_code(name, key):
    save_apart(name, key)
    assert decode_sources("d")["structures"] >= 200


@pytest.mark.parametrize("shift", [1.0, 100.0])
def test_published_silicon_is_refused_beside_its_shifted_test_set(shift):
    frames = ase.io.read(reference("silicon/test.xyz"), ":")
    for atoms in frames:
        atoms.calc.results["energy"] -= shift * len(atoms)
    assert "different zeros" in refusal(reference("silicon/train.xyz"), save("other.xyz", frames))


def test_two_codes_joined_in_one_file_are_warned_of(caplog):
    frame = "2\nenergy={}\nSi 0 0 0\nSi 0 0 {}\n"
    text = "".join(frame.format(e, 2.2 + n / 100) for e in (-10, -210) for n in range(20))
    decode_sources(put("joined.xyz", text))
    assert "as if it joined two codes" in caplog.text
