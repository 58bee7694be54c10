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

from potflow.data.batches import Batcher, Part
from potflow.data.layouts import Shape
from potflow.errors import PotflowError
from potflow.results.evaluate import breakdown_of, metrics_of, predict_parts, write_results
from samples import cache_of, crystals
from toy import DRESS, dress_of, label_of, molecules, part_of, random_potential

FILE = 'données, "new".xyz'
# Several batches of molecules, with a crystal among them that has more pairs than a batch holds.
FRAMES = molecules(700)
FRAMES[350] = bulk("C", cubic=True) * (4, 4, 3)
OTHERS = [molecule("SH2"), molecule("H2O"), molecule("HCl"), molecule("CH4")]
CRYSTALS = crystals(dress_of)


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
    assert written == results.tables["train"].table["energy_predicted"].tolist()


def test_each_row_has_its_own_prediction_with_the_dress_added_in_float64(results):
    cache = results.parts["train"].cache
    shape = Shape(len(FRAMES), cache.atoms.sum() + 1, cache.pairs.sum())
    all_at_once = Batcher(cache, DRESS)(np.arange(len(FRAMES)), shape)
    residuals = results.potential.predict(all_at_once).energies.numpy()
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
    assert results.parity[f"energy:{part}"] == pytest.approx(
        np.reshape(expected, (-1, 2)), abs=1e-8
    )


def test_energy_that_is_not_finite_is_an_error_that_names_the_structure(results):
    potential = random_potential()
    potential.set_weights({name: 1e20 * w for name, w in potential.get_weights().items()})
    with pytest.raises(PotflowError, match=r"others\.xyz@1: the model's energy or forces are not"):
        predict_parts(potential, {"mixed": results.parts["mixed"]})


@pytest.fixture(scope="module")
def partly(tmp_path_factory):
    """Crystals with every choice of labels, and their errors from a batch of each alone."""
    folder = tmp_path_factory.mktemp("partly")
    # In front, so that every row after it is out of step with its place in the batch.
    cache, potential = cache_of([molecule("HCl"), *CRYSTALS], folder), random_potential()
    errors = []
    for row, atoms in enumerate(CRYSTALS, 1):
        batch = Batcher(cache, DRESS)(np.array([row]), Shape(1, len(atoms) + 1, cache.pairs[row]))
        predicted = potential.predict(batch, derivatives=True)
        values = {
            "energy": predicted.energies.numpy()[0] + dress_of(atoms),
            "forces": predicted.forces.numpy()[:-1],
            "stress": -predicted.virials.numpy()[0] / atoms.get_volume(),
        }
        errors.append({name: values[name] - label for name, label in atoms.calc.results.items()})
    parts = {"all": np.arange(8)[::-1], "energy": [5], "forces": [6], "stress": [7]}
    scores = predict_parts(potential, {k: Part(cache, np.array(rows)) for k, rows in parts.items()})
    return SimpleNamespace(errors=errors, scores=scores, folder=folder)


def components(records, label):
    return np.concatenate([record[label] for record in records if label in record], axis=None)


@pytest.mark.parametrize("label", ["energy", "forces", "stress"])
def test_each_metric_is_per_component_over_the_frames_that_have_its_label(partly, label):
    metrics, errors = metrics_of(partly.scores["all"].table), components(partly.errors, label)
    assert (metrics["structures"], metrics[f"structures_with_{label}"]) == (7, 4)
    assert metrics[f"{label}_mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert metrics[f"{label}_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    if label != "energy":
        labels = components([atoms.calc.results for atoms in CRYSTALS], label)
        assert metrics[f"zero_{label}_mae"] == pytest.approx(np.abs(labels).mean(), rel=1e-12)


@pytest.mark.parametrize("label", ["energy", "forces", "stress"])
def test_a_metric_is_absent_when_its_label_is(partly, label):
    names = set(metrics_of(partly.scores[label].table)) - {"structures"}
    assert f"{label}_mae" in names
    assert all(label in name for name in names)


def test_breakdown_has_errors_by_element_by_kind_and_the_worst_ids(partly):
    breakdown = breakdown_of(partly.scores["all"], DRESS.elements)
    both = list(zip(CRYSTALS, partly.errors, strict=True))
    with_forces = [(atoms, own["forces"]) for atoms, own in both if "forces" in own]
    assert list(breakdown["elements"]) == ["H", "C", "O"]
    for symbol, found in breakdown["elements"].items():
        errors = np.concatenate([own[atoms.symbols == symbol] for atoms, own in with_forces])
        assert found == pytest.approx(
            {"atoms": len(errors), "forces_mae": abs(errors).mean()}, 1e-4
        )
    assert set(breakdown["config_types"]) == {"bulk", "hot", ""}
    for kind, found in breakdown["config_types"].items():
        errors = [own for atoms, own in both if atoms.info["config_type"] == kind]
        assert found["structures"] == len(errors)
        assert found["forces_mae"] == pytest.approx(abs(components(errors, "forces")).mean(), 1e-4)
    for label in ("energy", "forces", "stress"):
        expected = {
            f"a.xyz@{row}": np.abs(own[label]).mean() / (len(atoms) if label == "energy" else 1)
            for row, (atoms, own) in enumerate(both, 1)
            if label in own
        }
        found = breakdown["worst"]["energy_per_atom_error" if label == "energy" else f"{label}_mae"]
        assert list(found) == sorted(expected, key=expected.get, reverse=True)
        assert found == pytest.approx(expected, rel=1e-4)


def test_only_the_ten_worst_are_listed_and_only_for_labels_that_exist(results):
    breakdown = breakdown_of(results.tables["validation"], DRESS.elements)
    rows = sorted(
        scored(results, "validation"),
        key=lambda row: (
            -abs(float(row["energy_predicted"]) - float(row["energy"])) / int(row["atoms"])
        ),
    )
    worst = {name: list(errors) for name, errors in breakdown.pop("worst").items()}
    assert worst == {"energy_per_atom_error": [row["id"] for row in rows[:10]]}
    assert breakdown == {"elements": {}, "config_types": {}}


def test_files_leave_a_missing_label_blank_and_out_of_the_parity_plot(partly):
    paths = [partly.folder / name for name in ("metrics.json", "predictions.csv", "parity.npz")]
    write_results({"all": partly.scores["all"]}, *paths)
    rows = list(csv.DictReader(paths[1].read_text().splitlines()))[1:]
    parity = dict(np.load(paths[2]))
    assert all(row["energy_predicted"] for row in rows)
    for label, column in ("energy", "energy"), ("forces", "forces_mae"), ("stress", "stress_mae"):
        assert [bool(row[column]) for row in rows] == [label in own for own in partly.errors]
        errors = np.diff(parity[f"{label}:all"]).ravel()
        assert errors == pytest.approx(components(partly.errors, label), abs=1e-5)
