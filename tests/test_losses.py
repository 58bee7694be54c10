"""The loss on energies, forces and stress, against formulas, finite differences and ASE."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.stress import voigt_6_to_full_3x3_stress

from potflow.config import Model, Training
from potflow.data.batches import Batcher, Part
from potflow.data.cache import Cache, build_cache
from potflow.data.dress import fit_dress
from potflow.data.layouts import Shape
from potflow.errors import PotflowError
from potflow.models.potential import Prediction
from potflow.models.predict import Predictor
from potflow.results.evaluate import metrics_of, predict_parts
from potflow.training import losses
from potflow.training.losses import Loss
from potflow.training.recipe import make_optimizer
from potflow.training.run import train_run
from potflow.training.step import Step
from potflow.training.validation import means_of, totals_of
from samples import LABELS, cache_of, crystals, decode_sources, extxyz_text, labelled, put
from toy import DRESS, TINY, dress_of, random_potential

FRAMES = crystals(dress_of)
ROWS = np.arange(len(FRAMES))
ROOM = Shape(structures=10, atoms=48, pairs=512)
LOSS = Loss(size=0.7, atoms=3.5, energy_weight=2.0, forces_weight=3.0, stress_weight=5.0)
RATE, DECAY = np.float32(0.01), np.float32(0.5)


@pytest.fixture(scope="module")
def part(tmp_path_factory):
    return Part(cache_of(FRAMES, tmp_path_factory.mktemp("losses")), ROWS)


@pytest.fixture(scope="module")
def batcher(part):
    return Batcher(part.cache, DRESS)


@pytest.fixture(scope="module")
def potential():
    return random_potential()


def only(label):
    return replace(LOSS, **{f"{other}_weight": 0.0 for other in LABELS if other != label})


def by_formula(loss, predicted):
    """The sum over FRAMES, from their ASE labels."""
    derivatives = loss.forces_weight or loss.stress_weight
    width = losses.HUBER_WIDTH if derivatives else losses.HUBER_WIDTH_OF_ENERGIES_ALONE
    penalty = {
        "squared": np.square,
        "absolute": np.abs,
        "norm": lambda x: np.hypot(x, losses.NORM_WIDTH) - losses.NORM_WIDTH,
        "huber": lambda x: np.where(abs(x) < width, x**2 / (2 * width), abs(x) - width / 2),
    }[loss.kind]
    total, start = 0.0, 0
    for row, atoms in enumerate(FRAMES):
        labels, n = atoms.calc.results, len(atoms)
        if "energy" in labels:
            error = predicted.energies[row] + dress_of(atoms) - labels["energy"]
            error *= loss.atoms / n if loss.per_atom else 1
            error /= np.sqrt(loss.atoms) if derivatives else 1
            share = losses.ENERGY_SHARE if derivatives else 1
            total += share * loss.energy_weight * penalty(error / loss.size)
        if "forces" in labels:
            errors = predicted.forces[start : start + n] - labels["forces"]
            if loss.kind == "norm":
                errors = np.linalg.norm(errors, axis=1).repeat(3) / np.sqrt(3)
            total += loss.forces_weight * penalty(errors / loss.size).sum() / (3 * loss.atoms)
        if "stress" in labels:
            errors = (predicted.virials[row] + atoms.get_volume() * labels["stress"]) / n
            total += loss.stress_weight * penalty(errors / loss.size).mean()
        start += n
    return float(total)


def gradient_of(potential, loss, batch):
    value, gradients = Step(potential, loss, keras.optimizers.SGD()).gradient(batch)
    return float(value), np.concatenate([np.ravel(gradient) for gradient in gradients])


@pytest.mark.parametrize("kind", ["norm", "huber", "absolute", "squared"])
@pytest.mark.parametrize("per_atom", [False, True])
@pytest.mark.parametrize("loss", [LOSS, *map(only, LABELS)], ids=["all", *LABELS])
def test_loss_follows_its_formula(batcher, loss, kind, per_atom):
    loss, batch = replace(loss, kind=kind, per_atom=per_atom), batcher(ROWS, ROOM)
    rng = np.random.default_rng(0)
    # Errors on both sides of Huber's bend, and large ones where there is no label.
    for spread in (3e-3, 0.1, 3.0):
        energies, forces, virials = (
            np.float32(np.nan_to_num(labels, nan=50) + rng.normal(0, spread, labels.shape))
            for labels in (batch.energies, batch.forces, batch.virials)
        )
        predicted = Prediction(np.float64(energies), None, forces, virials)
        expected = by_formula(loss, predicted)
        assert float(loss.total(predicted, batch)) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("label", LABELS)
def test_gradient_of_each_label_matches_a_finite_difference(batcher, label):
    potential, batch, size = random_potential(), batcher(ROWS, ROOM), 3e-3
    loss = replace(only(label), kind="squared")
    gradient, values = gradient_of(potential, loss, batch)[1], []
    rng = np.random.default_rng(0)
    # Not along the gradient alone, where a weight that it leaves out would not move.
    direction = np.sign(gradient) * rng.random(gradient.shape) + (gradient == 0)
    direction /= np.linalg.norm(direction)
    ends = np.cumsum([np.prod(variable.shape) for variable in potential.variables])
    for move in (size, -2 * size):
        for variable, change in zip(potential.variables, np.split(direction, ends), strict=False):
            variable.assign_add(move * change.reshape(variable.shape))
        values.append(float(loss.total(potential.predict(batch, True), batch)) / len(ROWS))
    assert (values[0] - values[1]) / (2 * size) == pytest.approx(gradient @ direction, rel=0.02)


@pytest.mark.parametrize("label", LABELS)
def test_neither_padding_nor_a_frame_without_the_label_adds_anything(
    part, batcher, potential, label
):
    rows = ROWS[part.has(label)]
    tight = Shape(len(rows), part.atoms[rows].sum() + 1, part.pairs[rows].sum())
    value, gradient = gradient_of(potential, only(label), batcher(rows, tight))
    among, its_gradient = gradient_of(potential, only(label), batcher(ROWS, ROOM))
    assert 0 < len(rows) < len(ROWS) and gradient.any()
    assert among * len(ROWS) == pytest.approx(value * len(rows), rel=1e-5)
    assert its_gradient * len(ROWS) == pytest.approx(gradient * len(rows), rel=1e-3, abs=1e-4)


def test_a_batch_without_any_label_that_counts_moves_no_weight(part, batcher):
    step = Step(random_potential(), only("forces"), make_optimizer(Training()), compiled=False)
    before, batch = step.potential.get_weights(), batcher(ROWS[~part.has("forces")], ROOM)
    for _ in range(2):
        step.update(step.gradient(batch)[1], RATE, DECAY)
    np.testing.assert_equal(step.potential.get_weights(), before)


def test_compiled_step_has_the_loss_and_gradient_of_all_three_labels(batcher):
    potential, batch = random_potential(), batcher(ROWS, ROOM)
    predicted = Prediction(*(tensor.numpy() for tensor in potential.predict(batch, True)))
    gradient = gradient_of(potential, LOSS, batch)[1]
    step = Step(potential, LOSS, keras.optimizers.SGD())
    before = np.concatenate([np.ravel(variable) for variable in potential.variables])
    expected = [by_formula(LOSS, predicted) / len(ROWS), np.linalg.norm(gradient)]
    assert step.run(batch, RATE, DECAY).numpy() == pytest.approx(expected, rel=1e-4)
    after = np.concatenate([np.ravel(variable) for variable in potential.variables])
    assert after == pytest.approx(before - RATE * gradient, abs=1e-5)


def test_validation_scores_each_label_on_the_frames_that_have_it(part, batcher, potential):
    batch = batcher(ROWS, ROOM)
    predicted = Prediction(*(tensor.numpy() for tensor in potential.predict(batch, True)))
    expected = {
        "loss": by_formula(LOSS, predicted) / len(ROWS),
        "energy_mae": np.nanmean(abs(predicted.energies - batch.energies)),
        "forces_mae": np.nanmean(abs(predicted.forces - batch.forces)),
    }
    scores = means_of(totals_of(Predictor(potential, derivatives=True), part, LOSS))
    assert scores == pytest.approx(expected, rel=1e-4)


def test_loss_takes_the_labels_that_exist_and_their_size_from_the_data(part):
    def loss_for(rows, **settings):
        loss = Loss.of(Part(part.cache, ROWS[rows]), Training(**settings))
        return [getattr(loss, f"{label}_weight") for label in LABELS], loss.size

    def rms(values):
        return pytest.approx(np.sqrt(np.mean(np.concatenate(values, axis=None) ** 2)))

    forces = [a.get_forces() for a in FRAMES if "forces" in a.calc.results]
    weights = {"energy_weight": 2, "forces_weight": 3, "stress_weight": 5}
    assert loss_for(ROWS, **weights) == ([2, 3, 5], rms(forces))
    (row,) = ROWS[~part.has("energy") & ~part.has("stress")]
    assert loss_for([row], **weights) == ([0, 3, 0], rms([FRAMES[row].get_forces()]))
    (row,) = ROWS[~part.has("energy") & ~part.has("forces")]
    share = FRAMES[row].get_stress() * FRAMES[row].get_volume() / len(FRAMES[row])
    assert loss_for([row], **weights) == ([0, 0, 5], rms([share]))
    with pytest.raises(PotflowError, match="has a weight of 0"):
        loss_for([row], stress_weight=0)


def test_kind_and_per_atom_come_from_the_settings(part):
    loss = Loss.of(part, Training(loss="Squared", per_atom=True))
    assert (loss.kind, loss.per_atom) == ("squared", True)
    assert loss.atoms == pytest.approx(np.mean([len(atoms) for atoms in FRAMES]))


def copper(count):
    """Strained and rattled cells, with EMT's labels."""
    rng, frames = np.random.default_rng(0), []
    for _ in range(count):
        atoms = bulk("Cu") * (2, 1, 1)
        strain = np.eye(3) * rng.uniform(0.95, 1.02) + rng.normal(0, 0.02, (3, 3))
        atoms.set_cell(atoms.cell @ strain, scale_atoms=True)
        atoms.rattle(0.08, rng=rng)
        frames.append(labelled(atoms, **{name: EMT().get_property(name, atoms) for name in LABELS}))
    return frames


def trained_on(frames, folder):
    """A potential from a file of these frames, its record, and the 8 frames that it did not see."""
    decode_sources(put(folder / "a.xyz", extxyz_text(frames)), folder=folder / "decoded")
    build_cache(folder / "decoded", 3.5, folder / "cache")
    cache, rows = Cache(folder / "cache"), np.arange(len(frames))
    model = Model(**TINY.model_dump() | {"cutoff": 3.5, "n_basis": 4})
    training = Training(steps=300, batch_size=8, optimizer="adam", learning_rate=0.03)
    data = Part(cache, rows[8:]), None, fit_dress(cache.catalogue, rows[8:])
    potential, record = train_run(model, training, 0, *data, folder, version=1, hardware={})
    return potential, record, Part(cache, rows[:8])


def test_virials_teach_stress_with_ases_sign(tmp_path):
    frames = copper(40)
    stresses = np.array([atoms.calc.results.pop("stress") for atoms in frames])
    for atoms, stress in zip(frames, stresses, strict=True):
        atoms.info["virial"] = -atoms.get_volume() * voigt_6_to_full_3x3_stress(stress)
    potential, _, test = trained_on(frames, tmp_path)
    scores = predict_parts(potential, {"test": test})["test"]
    metrics, points = metrics_of(scores.table), np.concatenate(scores.points["stress"])
    assert points[:, 0] == pytest.approx(stresses[:8].ravel(), abs=1e-7)
    assert np.abs(points[:, 1] - points[:, 0]).mean() < np.abs(stresses[:8]).mean() / 3
    assert metrics["forces_mae"] < metrics["zero_forces_mae"] / 3
    assert metrics["energy_mae"] < metrics["dress_only_energy_mae"]


def test_forces_alone_train_a_potential(tmp_path):
    frames = [labelled(atoms, forces=atoms.get_forces()) for atoms in copper(40)]
    potential, record, test = trained_on(frames, tmp_path)
    assert potential.dress.energies == [0.0] and record["loss"]["energy_weight"] == 0
    metrics = metrics_of(predict_parts(potential, {"test": test})["test"].table)
    assert set(metrics) == {"structures", "forces_mae", "forces_rmse", "zero_forces_mae"}
    assert metrics["forces_mae"] < metrics["zero_forces_mae"] / 3
    assert potential.dress.fixes_nothing
