"""ASE's trajectories and databases, other codes' logs, and structures without labels."""

import base64
import random
import struct
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.constraints import FixAtoms
from ase.units import Bohr, Hartree

import code_logs
from code_logs import CODES, STEPS
from format_checks import check_damage, check_packings, structures_of
from potflow.errors import PotflowError
from samples import crystals, molecules, put, read, reference, refusal

every_code = pytest.mark.parametrize("code", CODES)
every_store = pytest.mark.parametrize("suffix", ["traj", "db", "json"])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(frames, suffix):
    ase.io.write(f"written.{suffix}", frames)
    return Path(f"written.{suffix}").read_bytes()


def assert_same(structures, frames, periodic=True):
    for ours, atoms in zip(structures, frames, strict=True):
        assert list(ours.numbers) == list(atoms.numbers)
        assert list(ours.pbc) == list(atoms.pbc & periodic)
        np.testing.assert_allclose(ours.positions, atoms.positions, atol=1e-5)
        np.testing.assert_allclose(ours.cell, atoms.cell.array * periodic, atol=1e-5)
        for label in ("energy", "forces", "stress")[: 2 + periodic]:
            if (value := atoms.calc.results.get(label)) is None:
                assert getattr(ours, label) is None
            else:
                np.testing.assert_allclose(getattr(ours, label), value, rtol=2e-7, atol=1e-6)


@every_store
def test_what_ase_stores_is_read_with_the_forces_on_fixed_atoms(suffix):
    frames = crystals(lambda atoms: -10.0) + molecules(3)
    frames[1].pbc = frames[1].calc.atoms.pbc = [True, False, True]
    for atoms in frames:
        atoms.set_constraint(FixAtoms([0]))
    assert_same(structures_of(stored(frames, suffix)), frames)


@every_store
def test_a_store_is_read_however_it_is_packed(suffix):
    check_packings(stored(STEPS, suffix), is_text=suffix == "json")


@every_store
def test_a_damaged_store_is_refused_or_read_as_it_stands(suffix):
    check_damage(stored(STEPS, suffix), is_text=suffix == "json")


@pytest.mark.parametrize("suffix", ["traj", "json"])
def test_a_cut_store_is_refused_and_skipping_keeps_the_whole_frames(suffix):
    frames = molecules(50 if suffix == "traj" else 5)
    path = put("cut", stored(frames, suffix)[:-100])
    assert f"cut, frame {len(frames) - 1}: cut short" in refusal(path)
    assert_same(read(path, on_error="skip"), frames[:-1])


def test_a_trajectory_cannot_claim_more_than_its_file_holds():
    data = stored(STEPS, "traj")
    assert "past the end" in refusal(put("a", data[:32] + struct.pack("<q", 1 << 60) + data[40:]))
    claim = data.replace(b'[[3, 3], "float64", ', b'[[999999999],"int8",', 1)
    assert "past the end" in refusal(put("b", claim))


def test_a_pickled_trajectory_is_not_loaded():
    assert "is a pickle" in refusal(put("old.traj", b"PickleTrajectory\x80\x02}q\x00."))


def test_published_trajectory_gives_its_free_energy():
    path = reference("mixed/dpdata/MoS2.traj")
    structures = read(path)
    assert (len(structures), structures[0].energy) == (3, pytest.approx(-745.19705836, abs=1e-8))
    assert_same(read(path, keys={"energy": "energy"}), ase.io.read(path, ":"))


def test_published_schnetpack_database_is_in_the_units_of_its_metadata():
    path = reference("mixed/schnetpack/test_qm9.db")
    assert "energy_U0" in refusal(path)
    structures = read(path, keys={"energy": "energy_U0"})
    assert (len(structures), structures[0].energy) == (20, pytest.approx(-40.47893 * Hartree))


@pytest.mark.parametrize("suffix", ["db", "json"])
@pytest.mark.parametrize(
    "metadata",
    [
        {"_property_unit_dict": {"my_energy": "Ha", "forces": "Ha/a0"}, "_distance_unit": "Ang"},
        {"units": {"my_energy": Hartree, "forces": Hartree / Bohr}},
    ],
)
def test_labels_may_be_keys_or_data_in_the_units_of_the_metadata(metadata, suffix):
    frames, database = molecules(2), ase.db.connect(f"a.{suffix}")
    for atoms in frames:
        data = {"forces": atoms.get_forces() * Bohr / Hartree}
        database.write(atoms.copy(), my_energy=atoms.get_potential_energy() / Hartree, data=data)
    database.metadata = metadata
    assert_same(read(f"a.{suffix}"), frames)


def test_early_schnetpack_arrays_are_decoded():
    (atoms,) = molecules(1)
    data = {"energy": atoms.get_potential_energy(), "_dtype_forces": "float64"}
    data |= {"forces": base64.b64encode(atoms.get_forces().tobytes()).decode()}
    ase.db.connect("a.db").write(atoms.copy(), data=data | {"_shape_forces": [len(atoms), 3]})
    assert_same(read("a.db"), [atoms])


def test_nothing_is_written_beside_a_database():
    data = bytearray(stored(STEPS, "db"))
    data[18:20] = b"\2\2"  # with a write-ahead log, for which a mere reader makes two files
    path = put("a@1 [x] ?#%20/b.db", bytes(data))
    path.parent.chmod(0o555)
    assert_same(read(path), STEPS)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], data)
    path.parent.chmod(0o755)
    put(f"{path}-wal", b"\x37\x7f\x06\x82 rows")
    assert "unfinished changes" in refusal(path)


def is_periodic(code):
    return code not in (code_logs.gaussian, code_logs.orca, code_logs.nwchem)


@every_code
def test_a_log_gives_its_steps_in_ev_and_angstrom(code):
    assert_same(structures_of(code()), STEPS, is_periodic(code))
    check_packings(code().encode())


def test_espresso_is_read_as_ase_reads_it():
    path = put("pw.out", code_logs.espresso())
    assert_same(read(path), ase.io.read(path, ":", "espresso-out"))


@every_code
def test_a_step_that_did_not_converge_is_dropped(code):
    assert_same(read(put("log", code(CODES[code]))), STEPS[:1], is_periodic(code))


@every_code
def test_a_damaged_log_is_refused_or_read_as_it_stands(code):
    check_damage(code().encode())


@pytest.mark.parametrize("code", [code for code in CODES if code is not code_logs.abinit])
def test_a_cut_log_is_refused_and_skipping_keeps_the_whole_steps(code):
    path = put("log", code()[:-120])
    assert "log, frame 1" in refusal(path)
    assert_same(read(path, on_error="skip"), STEPS[:1], is_periodic(code))


def test_gaussian_forces_are_refused_beside_positions_in_another_orientation():
    assert "NoSymm" in refusal(put("log", code_logs.gaussian().replace("Input orientation", "")))


@pytest.mark.parametrize(
    ("code", "line"),
    [
        (code_logs.gaussian, " ONIOM: extrapolated energy = -1"),
        (code_logs.nwchem, " Total MP2 energy"),
    ],
)
def test_the_scf_energy_does_not_stand_in_for_that_of_an_unknown_method(code, line):
    assert "are read" in refusal(put("log", code(line)))


def test_what_aims_prints_before_it_restarts_its_mixer_is_no_step():
    early = (
        "  Self-consistency cycle not yet converged - restarting mixer\n"
        "  | Total energy uncorrected      : -1.0 eV\n"
        "  | Total energy corrected        : -1.0 eV\n"
        "  | Electronic free energy        : -1.0 eV\n"
        "  Begin self-consistency loop: Re-initialization."
    )
    assert_same(structures_of(code_logs.aims(early)), STEPS)


def test_forces_that_aims_zeroed_are_no_labels():
    text = code_logs.aims().replace("[eV/Ang]", "(relaxation constraints were applied)")
    first, second = structures_of(text.replace(f"{STEPS[0].get_forces()[0, 0]:.9f}", "0.0"))
    assert first.forces is None
    assert second.forces is not None


def test_forces_that_castep_zeroed_are_no_labels():
    force = f"{STEPS[0].get_forces()[0, 0]:.9f}"
    first, second = structures_of(code_logs.castep().replace(force, "0.00000(cons'd)"))
    assert first.forces is None
    assert second.forces is not None


@pytest.mark.parametrize("kind", ["vasp", "vasp-xdatcar", "cif", "proteindatabank", "gen"])
def test_a_structure_without_labels_is_known_by_its_content(kind):
    atoms = bulk("NaCl", "rocksalt", 5.6, cubic=True)[[0, 2, 1, 3]]
    ase.io.write("written", atoms, format=kind)
    data, rng = Path("written").read_bytes(), random.Random(0)
    for form in (data, data.replace(b"\n", b"\r\n")):
        (ours,) = structures_of(form)
        assert (list(ours.numbers), ours.energy) == (list(atoms.numbers), None)
        np.testing.assert_allclose(ours.positions, atoms.positions, atol=1e-3)
        np.testing.assert_allclose(ours.cell, atoms.cell, atol=1e-3)
    for place in rng.sample(range(len(data)), 12):
        for damaged in (data[:place], data[:place] + b"9" + data[place + 1 :]):
            try:
                assert all(len(ours.numbers) for ours in structures_of(damaged))
            except PotflowError as error:
                assert str(error).startswith("probe")


def test_every_molecule_of_an_sdf_file_is_read():
    atoms = molecule("H2O")
    rows = (f"{a.x:10.4f}{a.y:10.4f}{a.z:10.4f} {a.symbol}   0  0\n" for a in atoms)
    text = f"water\n\n\n  3  0  0  0  0  0  0  0  0  0999 V2000\n{''.join(rows)}M  END\n$$$$\n"
    assert [list(ours.numbers) for ours in structures_of(text * 2)] == [[8, 1, 1]] * 2


def test_a_poscar_cannot_claim_more_atoms_than_it_has_lines():
    text = "title\n1.0\n4 0 0\n0 4 0\n0 0 4\nSi\n99999999999\nDirect\n0 0 0\n"
    assert "more atoms than it has lines" in refusal(put("POSCAR", text))
