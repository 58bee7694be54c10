"""float64 is float64 throughout, and mixed precision halves nothing but products."""

import json
import sys

import ase.io
import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml
from click.testing import CliRunner

import potflow
from physics import batch_of, code_in_docs, crystal, small
from potflow.cli import main
from potflow.config import Model
from potflow.data.batches import Batcher
from potflow.data.layouts import Shape
from potflow.errors import PotflowError
from potflow.models.potential import Potential
from potflow.pipeline.messages import collected
from potflow.results.evaluate import predict_parts
from potflow.training.losses import Loss
from potflow.training.soap import Soap
from toy import DRESS, TINY, molecules, part_of, random_potential, same_weights

HALVES = {"mixed_bfloat16": tf.bfloat16, "mixed_float16": tf.float16}
NETWORKS = [small("pinet"), small("pinet2", rank=5), small("facet1")]


@pytest.fixture(scope="module")
def precise():
    """Its weights have digits that float32 would lose."""
    potential = random_potential().copy("float64")
    potential.set_weights({k: w * (1 + 1e-9) for k, w in potential.get_weights().items()})
    return potential


def forces_of(potential, atoms):
    return potential.predict(batch_of([atoms], potential), derivatives=True).forces.numpy()[:-1]


@pytest.mark.parametrize("settings", NETWORKS, ids=lambda settings: settings.name)
def test_float64_force_matches_a_finite_difference_that_float32_cannot_resolve(settings):
    potential, step = random_potential(settings).copy("float64"), 1e-5
    frames = [crystal() for _ in range(3)]
    frames[1].positions[2, 0] += step
    frames[2].positions[2, 0] -= step
    predicted = potential.predict(batch_of(frames, potential), derivatives=True)
    _, ahead, behind = predicted.energies.numpy()
    assert float(predicted.forces[2, 0]) == pytest.approx((behind - ahead) / (2 * step), abs=1e-9)


def test_seed_gives_one_start_in_float32_and_float64():
    single, double = (Potential(TINY, DRESS, 1.0, 3, p) for p in ("float32", "float64"))
    assert same_weights(single.copy("float64"), double)


def test_float64_model_is_loaded_and_used_as_float64(precise, tmp_path, uncompiled):
    model, (atoms,) = tmp_path / "model", molecules(1)
    precise.save(model)
    loaded, expected = Potential.load(model), forces_of(precise, atoms)
    assert same_weights(loaded, precise)
    assert np.abs(forces_of(precise.copy("float32"), atoms) - expected).max() > 1e-10
    assert potflow.Calculator(model).get_forces(atoms) == pytest.approx(expected, abs=1e-14)

    ase.io.write(tmp_path / "in.xyz", atoms)
    command = ["predict", str(model), str(tmp_path / "in.xyz"), "-o", str(tmp_path / "out.xyz")]
    assert CliRunner().invoke(main, command).exit_code == 0
    written = ase.io.read(tmp_path / "out.xyz")
    assert written.get_forces() == pytest.approx(forces_of(precise, written), abs=1e-14)

    table = predict_parts(loaded, {"test": part_of([atoms], tmp_path)})["test"].table
    residual = float(precise.predict(batch_of([atoms], precise)).energies[0])
    assert (table["energy_predicted"] - table["dress"])[0] == pytest.approx(residual, abs=1e-11)


@pytest.mark.parametrize(
    ("precision", "format", "loaded"),
    [("float32", 1, "float32"), ("mixed_float16", 1, "float32"), ("float64", 2, "float64")],
)
def test_only_float64_needs_the_newer_format(precise, tmp_path, precision, format, loaded):
    precise.copy(precision).save(tmp_path / "model")
    description = json.loads((tmp_path / "model/model.json").read_text())
    assert (description["format"], "precision" in description) == (format, format == 2)
    assert Potential.load(tmp_path / "model").precision == loaded


def test_unknown_precision_in_a_model_is_damage(precise, tmp_path):
    precise.save(tmp_path / "model")
    path = tmp_path / "model/model.json"
    path.write_text(path.read_text().replace("float64", "float8"))
    with pytest.raises(PotflowError, match=r"damaged \('float8' is no precision"):
        Potential.load(tmp_path / "model")


def test_float64_labels_loss_and_soap_keep_their_digits(precise, tmp_path):
    part, potential = part_of(molecules(2), tmp_path), precise.copy()
    batch = Batcher(part.cache, DRESS, dtype=np.float64)(part.rows, Shape(2, 16, 40))
    with tf.GradientTape() as tape:
        predicted = potential.predict(batch)
        loss = Loss(0.1, kind="squared").total(predicted, batch)
    errors = predicted.energies.numpy() - DRESS.residuals(part.cache.catalogue)
    assert float(loss) == pytest.approx(np.sum((errors / 0.1) ** 2), rel=1e-13)
    # Adam's first step moves each weight by the rate, here far below float32's last digit.
    Soap(2.0**-40).apply(tape.gradient(loss, potential.variables), potential.variables)
    moved = np.abs(potential.variables[-1].numpy() - precise.variables[-1].numpy())
    assert moved / 2.0**-40 == pytest.approx(1, rel=1e-3)


def operations_in_halves(potential, half):
    """The kinds of operation that give half floats, in the forces and in their gradient."""
    batch = batch_of([crystal()], potential)

    def gradient():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(potential.predict(batch, derivatives=True).forces ** 2)
        return tape.gradient(loss, potential.variables)

    graph = tf.function(gradient, autograph=False).get_concrete_function().graph
    return {op.type for op in graph.get_operations() if half in [t.dtype for t in op.outputs]}


def test_mixed_precision_leaves_geometry_and_sums_in_float32():
    potential = Potential(small("pinet", depth=1), DRESS, 1.0, precision="mixed_bfloat16")
    assert operations_in_halves(potential, tf.bfloat16) == {"Cast", "MatMul"}


def test_mixed_gradient_of_a_force_loss_is_that_of_float32():
    def gradient(potential):
        with tf.GradientTape() as tape:
            forces = potential.predict(batch_of([crystal()], potential), derivatives=True).forces
            loss = tf.reduce_sum(forces**2)
        return [g for g in tape.gradient(loss, potential.variables) if g is not None]

    potential = random_potential(small("pinet2", depth=1))
    mixed = tf.function(gradient, autograph=False)(potential.copy("mixed_float16"))
    for own, exact in zip(mixed, gradient(potential), strict=True):
        assert np.abs(own - exact).max() <= 0.02 * np.abs(exact).max()


@pytest.mark.parametrize("precision", HALVES)
def test_mixed_forces_are_off_by_about_the_last_digit_of_their_halves(precision):
    potential = random_potential(NETWORKS[1])
    exact, mixed = (forces_of(p, crystal()) for p in (potential, potential.copy(precision)))
    last_digit = {"mixed_bfloat16": 2.0**-8, "mixed_float16": 2.0**-11}[precision]
    assert 0.1 < np.abs(mixed - exact).max() / np.abs(exact).max() / last_digit < 30


def test_policy_that_a_notebook_has_set_neither_reaches_a_network_nor_is_lost():
    expected = forces_of(random_potential(), crystal())
    keras.config.set_dtype_policy("mixed_float16")
    try:
        assert np.array_equal(forces_of(random_potential(), crystal()), expected)
        assert keras.config.dtype_policy().name == "mixed_float16"
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.fixture
def own_network(tmp_path, monkeypatch):
    """Makes a potential from the example in the docs, with one piece of its code replaced."""
    monkeypatch.chdir(tmp_path)
    settings = yaml.safe_load(code_in_docs("networks.md", "Your own network", "yaml"))["model"]

    def make(precision, old="", new=""):
        code = code_in_docs("networks.md", "Your own network")
        assert old in code
        (tmp_path / "pair_network.py").write_text(code.replace(old, new))
        return Potential(Model(**settings), DRESS, 1.0, precision=precision)

    yield make
    sys.modules.pop("pair_network", None)


def test_own_network_follows_float64(own_network):
    double, single = (forces_of(own_network(p), crystal()) for p in ("float64", "float32"))
    assert 1e-12 < np.abs(double - single).max() < 1e-5


def test_own_network_that_names_no_dtype_is_mixed_and_told_what_float64_needs(own_network):
    edit = (", dtype=self.dtype", "")
    single, mixed = (
        forces_of(own_network(p, *edit), crystal()) for p in ("float32", "mixed_float16")
    )
    assert 1e-6 < np.abs(mixed - single).max() < 1e-2
    with pytest.raises(PotflowError, match=r"pair_network.py, line \d+: .*`dtype=self.dtype`"):
        own_network("float64", *edit)


def test_network_with_nothing_to_halve_is_warned_of(own_network):
    with collected() as told:
        own_network("mixed_bfloat16", 'settings.options["width"]', "1")
    assert "leaves all of it in float32" in told.warnings[0]
