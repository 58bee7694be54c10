"""`potflow export`: the SavedModel gives what the calculator does, with TensorFlow alone."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import ase.io
import numpy as np
import pytest
import tensorflow as tf
from ase import Atoms
from ase.build import bulk, molecule
from ase.neighborlist import neighbor_list
from click.testing import CliRunner

import potflow
from physics import ROUNDING, code_in_docs, crystal, samples, small
from potflow.cli import main
from potflow.data.dress import Dress
from potflow.export.neighbours import nearby_pairs
from toy import DRESS, random_potential

STORED = Path(__file__).parent / "stored"
# Runs the examples of the docs, then labels frames.traj.
ALONE = """
import json, sys
sys.modules["potflow"] = sys.modules["pair_network"] = None
{examples}
def labels(atoms):
    outputs = model(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
    return {{name: value.numpy().tolist() for name, value in outputs.items()}}
json.dump([labels(atoms) for atoms in read("frames.traj", ":")], open("labels.json", "w"))
"""


def export(*arguments):
    return CliRunner().invoke(main, ["export", *map(str, arguments)])


def inputs(atoms):
    return {
        "numbers": tf.constant(atoms.numbers, tf.int64),
        "positions": tf.constant(atoms.positions),
        "cell": tf.constant(atoms.cell.array),
        "pbc": tf.constant(atoms.pbc),
    }


def listed(atoms, reach=4.7):
    first, second, shifts = neighbor_list("ijS", atoms, reach)
    return {"first": first, "second": second, "shifts": shifts.astype(np.int64)}


def assert_matches(outputs, atoms, calculator, tolerance=ROUNDING):
    calculator.get_forces(atoms)
    expected = {"stress": np.full(6, np.nan)} | calculator.results
    assert set(outputs) == set(expected) - {"free_energy"} | {"virial"}
    assert abs(outputs["energy"] - expected["energy"]) < min(1e-5, tolerance) * len(atoms)
    for name in set(outputs) - {"energy", "virial"}:
        close = pytest.approx(expected[name], rel=0, abs=tolerance, nan_ok=True)
        assert np.asarray(outputs[name]) == close, name


@pytest.fixture(scope="module")
def precise(tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "out"
    result = export(STORED / "format-2/pinet2-float64", out, "--format", "savedmodel")
    assert (result.stdout, result.stderr) == (f"{out}: SavedModel for H, C, N, O, F\n", "")
    return tf.saved_model.load(out)


@pytest.mark.slow
def test_committee_of_unlike_networks_matches_in_a_process_without_potflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("pair_network.py").write_text(code_in_docs("networks.md", "Your own network"))
    own = small("pair_network:PairNetwork", cutoff=4.4, options={"width": 4})
    isolated = replace(DRESS, origin="isolated_atoms")
    random_potential(small("pinet2", rank=5), isolated).save(Path("run/seed-0/model"))
    random_potential(small("facet1"), isolated).save(Path("run/seed-3/model"))
    random_potential(small("pinet", depth=1)).save(Path("run/seed-1/model"))
    try:
        random_potential(own).save(Path("run/seed-2/model"))
        assert export("run", "exported").exit_code == 0
        calculator = potflow.Calculator("run")
    finally:
        sys.modules.pop("pair_network", None)

    frames = list(samples().values())
    ase.io.write("frames.traj", frames)
    ase.io.write("start.xyz", crystal())
    examples = [code_in_docs("export.md", title) for title in ("Use", "Your own neighbour list")]
    script = ALONE.format(examples="\n".join(examples))
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    tf.config.run_functions_eagerly(True)
    try:
        for atoms, outputs in zip(frames, json.loads(Path("labels.json").read_text()), strict=True):
            assert_matches(outputs, atoms, calculator)
    finally:
        tf.config.run_functions_eagerly(False)


def test_float64_model_keeps_its_digits_through_both_signatures(precise, uncompiled):
    calculator = potflow.Calculator(STORED / "format-2/pinet2-float64")
    far = molecule("CH3OH")
    far.positions += 5000
    for atoms in [far, *samples().values()]:
        outputs = precise.signatures["serving_default"](**inputs(atoms))
        assert all(value.dtype == tf.float64 for value in outputs.values())
        assert_matches(outputs, atoms, calculator, 1e-10)
        outputs = precise.signatures["with_neighbours"](**inputs(atoms), **listed(atoms))
        assert_matches(outputs, atoms, calculator, 1e-10)


def test_about_tells_elements_and_cutoff(precise):
    about = precise.signatures["about"]()
    assert (about["format"], about["cutoff"]) == (1, 4.0)
    assert list(about["elements"]) == [1, 6, 7, 8, 9]


def test_neighbours_are_those_of_ase_in_random_cells():
    random = np.random.default_rng(0)
    for _ in range(24):
        cell = np.diag(random.uniform(1.5, 9, 3)) + random.normal(0, 0.6, (3, 3))
        places = random.uniform(-1.5, 2.5, (random.integers(1, 12), 3)) @ cell
        atoms = Atoms(positions=places, cell=cell, pbc=random.random(3) < 0.7)
        _, positions, cell, pbc = inputs(atoms).values()
        pairs = nearby_pairs(positions, cell, pbc, 4.0)
        rows = np.column_stack(pairs.where(tf.norm(pairs.vectors(positions, cell), axis=1) < 4))
        both = np.vstack([rows, np.column_stack([rows[:, 1], rows[:, 0], -rows[:, 2:]])])
        expected = np.column_stack(neighbor_list("ijS", atoms, 4.0))
        assert sorted(both.tolist()) == sorted(expected.tolist())


def test_candidates_grow_with_the_atoms_and_not_with_their_square_or_the_vacuum():
    atoms = bulk("Si", cubic=True) * 10
    atoms.cell, atoms.pbc = np.diag([1e5, 1e5, 1e5]), (True, True, False)
    assert len(nearby_pairs(*list(inputs(atoms).values())[1:], 4.0).first) < 50 * len(atoms)


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (molecule("CH3SH") + Atoms("X", [(9, 0, 0)]), r"not seen the atomic numbers\] \[16 0\]"),
        (Atoms(), "has no atoms"),
        (Atoms("H2", [(0, 0, 0), (np.nan, 0, 0)]), "position is not finite"),
        (Atoms("H", cell=[np.inf, 3, 3]), "cell is not finite"),
        (Atoms("H2"), "in one place"),
        (Atoms("H", cell=[3, 3, 0], pbc=True), "no cell vector"),
        (Atoms("H", cell=[5e-10] * 3, pbc=True), "too thin"),
        (Atoms("H", cell=[0.1] * 3, pbc=True), "thousands of neighbours"),
    ],
)
def test_bad_structure_is_an_error(precise, atoms, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        precise(**inputs(atoms))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: {k: v[p["first"] < p["second"]] for k, v in p.items()}, "both directions"),
        (lambda p: p | {"first": p["first"] + 1}, "Count atoms from 0"),
        (lambda p: p | {"shifts": p["shifts"][1:]}, "differ in length"),
        (lambda p: p | {"pbc": [True, True, False]}, "without pbc"),
    ],
)
def test_bad_neighbour_list_is_an_error(precise, spoil, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        precise.with_neighbours(**inputs(crystal()) | spoil(listed(crystal())))


def test_nothing_is_replaced_and_a_refusal_leaves_nothing(tmp_path):
    (tmp_path / "mine").write_text("kept")
    assert "exists already" in export(STORED / "format-1/pinet", tmp_path).stderr
    assert "no model.json" in export(tmp_path, tmp_path / "out").stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_models_with_no_element_in_common_are_refused(tmp_path):
    silicon = random_potential(small("pinet", depth=1), Dress([14], [-5.4], transferable=True))
    silicon.save(tmp_path / "silicon")
    result = export(STORED / "format-1/pinet", tmp_path / "silicon", tmp_path / "out")
    assert result.exit_code == 1 and "no element is known to all" in result.stderr
    assert not (tmp_path / "out").exists()
