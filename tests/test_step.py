"""One training step: its gradient, its update, and the compiled program that joins them."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from potflow.config import Model, Training
from potflow.data.batches import Batcher
from potflow.data.layouts import Shape
from potflow.training.losses import Loss
from potflow.training.recipe import make_optimizer
from potflow.training.step import Step
from toy import DRESS, TINY, dress_of, label_of, molecules, part_of, random_potential

FRAMES = molecules(8)
TWO_BLOCKS = TINY.model_copy(update={"depth": 2})
LOSS = Loss(size=0.3)
RATE, DECAY = np.float32(0.01), np.float32(0.75)


@pytest.fixture(scope="module")
def batcher(tmp_path_factory):
    return Batcher(part_of(FRAMES, tmp_path_factory.mktemp("step")).cache, DRESS)


@pytest.fixture(scope="module")
def batch(batcher):
    return batcher(np.arange(8), Shape(10, 64, 128))


def new_step(settings=TWO_BLOCKS, optimizer="adam", compiled=True):
    training = Training(optimizer=optimizer)
    return Step(random_potential(settings), LOSS, make_optimizer(training), compiled)


def flat(tensors):
    return np.concatenate([np.ravel(tensor) for tensor in tensors])


def test_loss_is_the_mean_over_the_real_structures(batch):
    step = Step(random_potential(TWO_BLOCKS), Loss(0.3, kind="squared"), keras.optimizers.SGD())
    energies = step.potential.predict(batch).energies.numpy()[:8]
    errors = energies - [label_of(atoms) - dress_of(atoms) for atoms in FRAMES]
    expected = np.mean((errors / 0.3) ** 2)
    assert float(step.gradient(batch)[0]) == pytest.approx(expected, rel=1e-5)


def test_gradient_of_every_variable_matches_a_finite_difference(batch):
    step, size = new_step(), 5e-3
    for variable, gradient in zip(step.potential.variables, step.gradient(batch)[1], strict=True):
        start, slope = variable.numpy(), np.linalg.norm(gradient)
        losses = []
        for sign in (1, -1, 0):
            variable.assign(start + sign * size * gradient / slope)
            losses += [float(step.gradient(batch)[0])] if sign else []
        assert (losses[0] - losses[1]) / (2 * size) == pytest.approx(slope, rel=0.02), variable.path


def test_gradient_does_not_depend_on_padding(batcher, batch):
    step = new_step()
    padded = batcher(np.arange(8), Shape(30, 200, 900))
    expected = flat(step.gradient(batch)[1])
    assert flat(step.gradient(padded)[1]) == pytest.approx(expected, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_every_weight_of_a_network_of_any_depth_is_trained(batch, depth):
    step = new_step(Model(name="pinet", depth=depth))
    before = step.potential.get_weights()
    step.update(step.gradient(batch)[1], RATE, DECAY)
    after = step.potential.get_weights()
    assert [name for name in before if np.array_equal(before[name], after[name])] == []


def test_update_uses_the_given_rate_and_then_moves_the_average(batch):
    step = Step(random_potential(), LOSS, keras.optimizers.SGD(1.0))
    start, gradients = flat(step.potential.variables), step.gradient(batch)[1]
    step.update(gradients, RATE, DECAY)
    change = -0.01 * flat(gradients)
    assert flat(step.potential.variables) == pytest.approx(start + change, abs=1e-6)
    assert flat(step.average.variables) == pytest.approx(start + change / 4, abs=1e-6)


@pytest.mark.parametrize(("optimizer", "steps"), [("adam", 5), ("soap", 1)])
def test_compiled_step_equals_the_uncompiled_and_gradient_then_update(batch, optimizer, steps):
    # SOAP's first bases magnify the last bit, so only its first step can be compared.
    compiled, plain, by_parts = (new_step(TINY, optimizer, on) for on in (True, False, False))
    start = flat(compiled.potential.variables)
    for number in range(steps):
        rate = RATE / np.float32(number + 1)
        loss, gradients = by_parts.gradient(batch)
        by_parts.update(gradients, rate, DECAY)
        expected = [float(loss), np.linalg.norm(flat(gradients))]
        for step in (compiled, plain):
            assert step.run(batch, rate, DECAY).numpy() == pytest.approx(expected, rel=1e-4)
    assert np.abs(flat(by_parts.potential.variables) - start).max() > RATE / 2
    for step in (compiled, plain):
        for ours, theirs in [
            (step.potential, by_parts.potential),
            (step.average, by_parts.average),
        ]:
            assert flat(ours.variables) == pytest.approx(flat(theirs.variables), abs=2e-5)


def test_step_is_one_xla_program_traced_once_for_all_shapes(batcher, batch):
    step = Step(random_potential(), LOSS, keras.optimizers.SGD())
    for arrays in (batch, batcher(np.arange(3), Shape(3, 32, 48))):
        tensors = tf.nest.map_structure(tf.constant, (arrays, RATE, DECAY))
        assert "HloModule" in step.run.experimental_get_compiler_ir(*tensors)(stage="hlo")
        step.run(*tensors)
    assert step.run.experimental_get_tracing_count() == 1
