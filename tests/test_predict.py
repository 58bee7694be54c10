"""`potflow predict`. ASE reads what it writes, and the calculator says what that should be."""

import gzip
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
import tensorflow as tf
from ase import units
from ase.build import bulk
from click.testing import CliRunner

from potflow import Calculator
from potflow.cli import main
from potflow.config import Dataset
from potflow.data.layouts import LIST
from potflow.results import prediction
from samples import extxyz_text, labelled, put, qm9_text, read, tar_bytes
from toy import molecules, random_potential

BOX = 'Lattice="4 0 0 0 5 0 0 0 6"'
FORCES = np.array([[1.0, 2, 3], [-1, -2, -3]])


def dimer(keys="", columns="", words=("", "")):
    header = f"Properties=species:S:1:pos:R:3{columns} {keys}"
    return f"2\n{header}\nC 0 0 0 {words[0]}\nO 1.25 0.5 0 {words[1]}\n"


def with_forces(keys, name="forces"):
    return dimer(keys, f":{name}:R:3", ("1 2 3", "-1 -2 -3"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict") / "model"
    random_potential().save(folder)
    return folder


@pytest.fixture(autouse=True)
def in_new_folder_without_compiling(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(model)
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


def predict(*arguments, out="out.xyz", warning=None):
    result = CliRunner().invoke(main, ["predict", "model", *arguments, "-o", out])
    assert result.exit_code == 0, (result.stderr, result.exception)
    lines = result.stderr.splitlines()
    assert len(lines) == bool(warning), lines
    assert all(line.startswith("warning: ") and warning in line for line in lines)
    return ase.io.read(out, ":")


def predict_one(text, *options, **more):
    put("in.xyz", text)
    (atoms,) = predict("in.xyz", *options, **more)
    return atoms


def refusal(*arguments, out="out.xyz", model="model"):
    def everything():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = everything()
    result = CliRunner().invoke(main, ["predict", model, *arguments, "-o", out])
    assert isinstance(result.exception, SystemExit) and result.exit_code == 1, result.exception
    assert everything() == before
    (line,) = result.stderr.splitlines()
    return line


def assert_predicted(frames):
    calculator = Calculator("model")
    for atoms in frames:
        written = atoms.calc.results
        assert written.keys() == {"energy", "forces", *(["stress"] if atoms.pbc.any() else [])}
        for name, values in written.items():
            assert values == pytest.approx(calculator.get_property(name, atoms), abs=2e-6, rel=0)


def test_unlabelled_molecules_and_crystals_get_the_calculators_labels():
    crystal = bulk("C")
    crystal.rattle(0.1)
    put("in.xyz", extxyz_text([*molecules(2), crystal, *molecules(1, seed=1)]))
    frames = predict("in.xyz")
    assert frames == ase.io.read("in.xyz", ":")
    assert [atoms.info for atoms in frames] == [{"potflow_id": f"in.xyz@{n}"} for n in range(4)]
    assert_predicted(frames)


def test_energy_and_positions_keep_every_digit():
    atoms = predict_one(dimer().replace("1.25", "1.2345678901234567"))
    assert atoms.positions[1, 0] == 1.2345678901234567
    energy = Calculator("model").get_potential_energy(atoms)
    assert atoms.get_potential_energy() == pytest.approx(energy, abs=1e-11, rel=0)


def test_own_labels_become_references_in_ev_and_angstrom():
    text = with_forces(f'{BOX} energy=-2.5 free_energy=-2.75 stress="1 2 3 4 5 6"')
    atoms = predict_one(text, "--unit=energy=Ha", "--unit=length=bohr", "--unit=stress=GPa")
    assert atoms.cell.lengths() == pytest.approx(units.Bohr * np.array([4, 5, 6]))
    assert atoms.positions[1, 0] == 1.25 * units.Bohr
    assert atoms.info["REF_energy"] == -2.75 * units.Hartree  # the label that training would use
    assert atoms.info["source_energy"] == -2.5
    assert atoms.info["REF_free_energy"] == -2.75 * units.Hartree
    assert atoms.info["REF_stress"] == pytest.approx(units.GPa * np.arange(1, 7))
    assert atoms.arrays["REF_forces"] == pytest.approx(FORCES * units.Hartree / units.Bohr)
    assert_predicted([atoms])


def test_no_stale_label_is_left_for_ase_or_potflow_to_read():
    keys = f'{BOX} Energy=-2.5 free_energy=unknown virial="120 0 0 0 240 0 0 0 360"'
    columns = ":force:R:3:energies:R:1:stresses:R:6:energy:R:1"
    atoms = predict_one(dimer(keys, columns, ["1 2 3 -1.25 1 2 3 4 5 6 7"] * 2))
    assert_predicted([atoms])
    kept = {"REF_energy", "REF_stress", "REF_virial", "source_free_energy", "potflow_id"}
    assert atoms.info.keys() == kept
    assert atoms.info["REF_stress"] == pytest.approx([-1, -2, -3, 0, 0, 0])
    kept = {"numbers", "positions", "REF_forces", "REF_energies", "REF_stresses", "source_energy"}
    assert atoms.arrays.keys() == kept
    (again,) = read("out.xyz")
    assert again.energy == atoms.get_potential_energy()
    assert (again.forces == atoms.get_forces()).all()
    assert again.stress == pytest.approx(atoms.get_stress(), rel=1e-12)


@pytest.mark.parametrize("box", ["", f'{BOX} pbc="F F F"'])
def test_stress_of_a_molecule_does_not_pass_for_a_prediction(box):
    atoms = predict_one(dimer(f'{box} stress="1 2 3 4 5 6"'))
    assert_predicted([atoms])
    assert list(atoms.info["REF_stress" if box else "source_stress"]) == [1, 2, 3, 4, 5, 6]


def test_chosen_keys_give_the_references_and_displace_nothing_for_good():
    text = with_forces("energy=1.5 dft=-2.5 REF_energy=7.5", name="f_dft")
    atoms = predict_one(text, "--key", "energy=dft", "--key", "forces=f_dft")
    del atoms.info["potflow_id"]
    kept = {"dft": -2.5, "source_energy": 1.5, "source_REF_energy": 7.5}
    assert atoms.info == kept | {"REF_energy": -2.5}
    assert (atoms.arrays["REF_forces"] == FORCES).all()


def test_predicting_an_earlier_output_keeps_the_true_references():
    first = predict_one(dimer("energy=-2.5"))
    (second,) = predict("out.xyz", out="again.xyz", warning="has REF_ labels already")
    assert second.info["REF_energy"] == -2.5 and "REF_forces" not in second.arrays
    assert second.info["source_energy"] == first.get_potential_energy()


def test_labels_that_are_named_as_references_stay_so():
    text = with_forces("REF_energy=-2.5", name="REF_forces")
    atoms = predict_one(text, "--key", "energy=REF_energy", "--unit", "energy=meV")
    assert atoms.info == {"REF_energy": pytest.approx(-2.5e-3), "potflow_id": "in.xyz@0"}
    assert atoms.arrays["REF_forces"] == pytest.approx(FORCES / 1000)


def test_other_keys_and_columns_read_as_they_did():
    (atoms,) = molecules(1)
    atoms.info = {"config_type": "a b", "note": 'say "Å"=1', "k": np.arange(3), "d": {"a": [1]}}
    atoms.new_array("label", np.array([f"a{n}" for n in range(len(atoms))]))
    atoms.new_array("frozen", np.arange(len(atoms)) > 1)
    atoms.set_tags(range(len(atoms)))
    atoms.set_momenta(atoms.positions)
    text = extxyz_text([labelled(atoms, dipole=np.ones(3))]).replace("pbc=", "relaxed pbc=")
    after, before = predict_one(text), ase.io.read("in.xyz")
    np.testing.assert_equal(after.info, before.info | {"potflow_id": "in.xyz@0"})
    np.testing.assert_equal(after.arrays, before.arrays)
    assert after.info["relaxed"] is True and list(after.get_dipole_moment()) == [1, 1, 1]


def test_what_only_potflow_reads_is_written_so_that_ase_does():
    keys = 'empty="" who=Bob\'s grid=[[1, 2], [3, 4]] last=1'
    words = ("1.5D-1 true 2.5 x 4", "2.5D-1 false 3 y 4")
    atoms = predict_one(dimer(keys, ":q:R:1:on:L:1:n:I:1:tag:R:1:Z:I:1", words))
    info, arrays = atoms.info, {name: list(values) for name, values in atoms.arrays.items()}
    assert (info["who"], info["grid"], info["last"]) == ("Bob's", "[[1, 2], [3, 4]]", 1)
    assert (arrays["q"], arrays["on"], arrays["n"]) == ([0.15, 0.25], [True, False], [2.5, 3])
    assert (arrays["tag"], arrays["source_Z"], arrays["numbers"]) == (["x", "y"], [4, 4], [6, 8])


def test_free_text_of_a_plain_xyz_file_becomes_its_comment():
    atoms = predict_one("2\nBob's lowest energy dimer\nC 0 0 0\nO 1.2 0 0\n")
    assert atoms.info["comment"] == "Bob's lowest energy dimer"
    assert_predicted([atoms])


def test_qm9_archive_keeps_its_properties_and_charges():
    members = {"a.xyz": qm9_text(3).replace("-0.589706", "-5.9*^-1").encode(), "b.dat": b"?"}
    put("qm9.tar.gz", gzip.compress(tar_bytes(members)))
    (atoms,) = predict("qm9.tar.gz", "--key", "energy=G", warning="b.dat: not read")
    assert atoms.info["REF_energy"] == -76.422349 * units.Hartree
    assert (atoms.info["qm9_index"], atoms.info["gap"], atoms.info["Cv"]) == (3, 0.3615, 6.002)
    assert list(atoms.arrays["mulliken"]) == [-0.59, 0.294853, 0.294853]


def test_npz_is_read_with_or_without_labels():
    geometry = {"z": [6, 8], "R": [[[0, 0, 0], [1.2, 0, 0]]]}
    np.savez("bare.npz", **geometry)
    np.savez("full.npz", **geometry, E=[-3.0], F=[FORCES])
    assert_predicted(predict("bare.npz"))
    np.savez("energies.npz", **geometry, E=[-3.0])
    assert "`--unit energy=kcal/mol`" in refusal("energies.npz")
    (atoms,) = predict("full.npz", "--unit", "energy=kcal/mol")
    assert atoms.arrays["REF_forces"] == pytest.approx(FORCES * units.kcal / units.mol)


@pytest.mark.parametrize("sources", [["data"], ["data/*.xyz"], ["data/b.xyz", "data/a.xyz"]])
def test_several_files_become_one_in_the_order_of_their_names(sources):
    put("data/b.xyz", dimer())
    put("data/a.xyz", 2 * dimer())
    ids = [atoms.info["potflow_id"] for atoms in predict(*sources, out="new/out.extxyz.gz")]
    assert ids == ["data/a.xyz@0", "data/a.xyz@1", "data/b.xyz@0"]


def test_long_source_is_streamed_and_keeps_frames_with_their_labels(monkeypatch):
    batch = LIST.for_prediction.structures
    frames = [labelled(atoms, energy=n) for n, atoms in enumerate(molecules(3 * batch + 5))]
    put("in.xyz", extxyz_text(frames))
    parsed, seen, parse = [], [], prediction.parse
    monkeypatch.setattr(prediction, "parse", lambda *given: parsed.append(1) or parse(*given))
    dataset, out = Dataset(source="in.xyz"), Path("out.xyz")
    prediction.predict_sources(
        [Path("model")], dataset, out, advance=lambda: seen.append(len(parsed))
    )
    assert max(read - written for written, read in enumerate(seen)) <= batch + 1
    written = ase.io.read(out, ":")
    assert [atoms.info["REF_energy"] for atoms in written] == list(range(len(frames)))
    assert_predicted(written[batch - 1 : batch + 1] + written[-1:])


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("data/in.xyz", "data/../data/in.xyz"),
        ("data", "data/in.xyz"),
        ("data/*.xyz", "link.xyz"),
        ("link.xyz", "data/in.xyz"),
    ],
)
def test_output_never_replaces_the_source(source, out):
    put("data/in.xyz", dimer())
    Path("link.xyz").symlink_to("data/in.xyz")
    assert f"{out}: is part of the source" in refusal(source, out=out)


@pytest.mark.parametrize("out", ["old.xyz", "new/deep/out.xyz"])
@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (dimer().replace("O ", "Cl "), "in.xyz@300: the model has not seen Cl"),
        (dimer().replace("1.25", "oops"), "in.xyz, frame 300 (line 1201): 'oops'"),
    ],
    ids=["element", "number"],
)
def test_fault_after_the_first_batch_leaves_the_disk_as_it_was(last, cause, out):
    put("old.xyz", "earlier")
    put("in.xyz", 300 * dimer() + last)
    message = refusal("in.xyz", out=out)
    assert cause in message and "exclude" not in message


@pytest.mark.parametrize(
    ("arguments", "places", "cause"),
    [
        (["absent.xyz"], {}, "absent.xyz: no such file"),
        ([""], {}, "is no path"),
        (["notes.tar"], {}, "notes.tar: is empty, or holds no file"),
        (["cut.xyz.gz"], {}, "cut.xyz.gz: cut short or damaged"),
        (["in.xyz"], {"model": "."}, "no model.json"),
        (["in.xyz"], {"out": "."}, "is a folder"),
        (["in.xyz"], {"out": "model/model.json"}, "End it in .xyz"),
        (["in.xyz"], {"out": "in.xyz/out.xyz"}, "in.xyz"),
        (["in.xyz", "--key", "energy=dft"], {}, "in.xyz: no frame has `dft`"),
        (["in.xyz", "--key", "dipole=mu"], {}, "--key dipole=mu: expected one of energy="),
        (["in.xyz", "--key", "energy=a", "--key", "energy=b"], {}, "given twice"),
        (["in.xyz", "--key", "stress=a", "--key", "virial=b"], {}, "the same label"),
        (["in.xyz", "--unit", "energy=joule"], {}, "'joule' is no unit of energy"),
    ],
)
def test_refusal_names_its_cause(arguments, places, cause):
    put("in.xyz", dimer())
    put("notes.tar", tar_bytes({"README": b"nothing"}))
    put("cut.xyz.gz", gzip.compress(dimer().encode())[:-9])
    assert cause in refusal(*arguments, **places)


def test_compiled_command_gives_the_same_labels_its_warning_and_nothing_from_tensorflow():
    put("in.xyz", dimer(f"{BOX} energy=1 REF_energy=2"))
    command = [sys.executable, "-m", "potflow", "predict", "model", "in.xyz", "-o", "out.xyz"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "out.xyz: 1 structure\n")
    (line,) = done.stderr.splitlines()
    assert line.startswith("warning: in.xyz@0: ")
    assert_predicted(ase.io.read("out.xyz", ":"))


def test_help_lists_the_commands_without_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "potflow", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "predict" in done.stdout and "import-pinn" in done.stdout
    assert "click" in done.stderr and "tensorflow" not in done.stderr
