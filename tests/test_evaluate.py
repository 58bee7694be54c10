"""The result files, read back with the standard library and checked against the structures."""

import csv
import json
import math
from collections import Counter
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
from ase.build import bulk, molecule

from potflow.data.batches import Batcher, Part, Shape
from potflow.errors import PotflowError
from potflow.results.evaluate import predict_parts, write_results
from toy import DRESS, dress_of, label_of, molecules, part_of, random_potential

FILE = 'données, "new".xyz'
# Several batches of molecules, with a crystal among them that has more pairs than a batch holds.
FRAMES = molecules(700)
FRAMES[350] = bulk("C", cubic=True) * (4, 4, 3)
OTHERS = [molecule("SH2"), molecule("H2O"), molecule("HCl"), molecule("CH4")]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    cache = part_of(FRAMES, folder, file=FILE).cache
    others = part_of(OTHERS, folder, file="others.xyz")
    order = np.random.default_rng(0).permutation(len(FRAMES))
    parts = {
        "train": Part(cache, order[:650]),
        "validation": Part(cache, order[650:699]),
        "test": Part(cache, order[699:]),
        "mixed": others,
        "foreign": Part(others.cache, np.array([0, 2])),
    }
    potential = random_potential()
    tables = predict_parts(potential, parts)
    paths = [folder / name for name in ("metrics.json", "predictions.csv", "parity.npz")]
    write_results(tables, *paths)
    with paths[1].open(encoding="utf-8", newline="") as stream:
        rows = list(csv.DictReader(stream))
    return SimpleNamespace(
        potential=potential,
        parts=parts,
        tables=tables,
        rows=rows,
        metrics=json.loads(paths[0].read_text()),
        parity=dict(np.load(paths[2])),
    )


def frame_of(row):
    file, _, number = row["id"].rpartition("@")
    return {FILE: FRAMES, "others.xyz": OTHERS}[file][int(number)]


def scored(results, part):
    return [row for row in results.rows if row["part"] == part and row["energy_predicted"]]


def test_every_structure_of_every_part_has_one_row(results):
    expected = [
        (name, f"{'others.xyz' if name in ('mixed', 'foreign') else FILE}@{row}")
        for name, part in results.parts.items()
        for row in part.rows
    ]
    assert list(results.rows[0]) == ["id", "part", "atoms", "energy", "energy_predicted"]
    assert Counter((row["part"], row["id"]) for row in results.rows) == Counter(expected)


def test_labels_and_predictions_are_written_to_the_last_bit(results):
    for row in results.rows:
        atoms = frame_of(row)
        assert (int(row["atoms"]), float(row["energy"])) == (len(atoms), label_of(atoms))
    written = [float(row["energy_predicted"]) for row in scored(results, "train")]
    assert written == results.tables["train"]["energy_predicted"].tolist()


def test_each_row_has_its_own_prediction_with_the_dress_added_in_float64(results):
    cache = results.parts["train"].cache
    shape = Shape(len(FRAMES), cache.atoms.sum() + 1, cache.pairs.sum())
    all_at_once = Batcher(cache, DRESS)(np.arange(len(FRAMES)), shape)
    residuals = results.potential.residual_energies(all_at_once).numpy()
    found = {row["id"]: row["energy_predicted"] for row in results.rows}
    energies = [float(found[f"{FILE}@{n}"]) - dress_of(atoms) for n, atoms in enumerate(FRAMES)]
    assert energies == pytest.approx(residuals, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("part", ["train", "validation", "test", "mixed"])
def test_metrics_follow_from_the_predictions(results, part):
    rows = scored(results, part)
    errors = [abs(float(row["energy_predicted"]) - float(row["energy"])) for row in rows]
    per_atom = [error / int(row["atoms"]) for error, row in zip(errors, rows, strict=True)]
    left_by_dress = [abs(float(row["energy"]) - dress_of(frame_of(row))) for row in rows]
    metrics = dict(results.metrics[part])
    assert metrics.pop("dress_only_energy_mae") == pytest.approx(fmean(left_by_dress), abs=1e-8)
    assert metrics.pop("structures_with_unseen_elements", 0) == len(results.parts[part]) - len(rows)
    expected = {
        "structures": len(rows),
        "energy_mae": fmean(errors),
        "energy_rmse": math.sqrt(fmean(error**2 for error in errors)),
        "energy_per_atom_mae": fmean(per_atom),
    }
    assert metrics == pytest.approx(expected, rel=1e-13)


def test_structures_with_unseen_elements_are_counted_but_not_scored(results):
    assert [row["id"] for row in scored(results, "mixed")] == ["others.xyz@1", "others.xyz@3"]
    assert results.metrics["foreign"] == {"structures": 0, "structures_with_unseen_elements": 2}


@pytest.mark.parametrize("part", ["validation", "mixed", "foreign"])
def test_parity_points_are_label_and_prediction_less_the_dress(results, part):
    expected = [
        [float(row[name]) - dress_of(frame_of(row)) for name in ("energy", "energy_predicted")]
        for row in scored(results, part)
    ]
    assert results.parity[f"part:{part}"] == pytest.approx(np.reshape(expected, (-1, 2)), abs=1e-8)


def test_energy_that_is_not_finite_is_an_error_that_names_the_structure(results):
    potential = random_potential()
    potential.set_weights({name: 1e20 * w for name, w in potential.get_weights().items()})
    with pytest.raises(PotflowError, match=r"others\.xyz@1: the model's energy is not finite"):
        predict_parts(potential, {"mixed": results.parts["mixed"]})
