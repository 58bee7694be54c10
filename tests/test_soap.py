"""SOAP against its update in NumPy, one matrix at a time, and against Adam."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from potflow.training.soap import Soap

RATE, BETA_1, BETA_2, REFRESH = 0.01, 0.9, 0.8, 3
# Two of one shape and several sides of one size, which the optimizer stacks; and a bias.
SHAPES = [(3, 3), (3, 4), (3,), (3, 3), (3, 1)]


def displacement_by_numpy(gradients):
    """How far SOAP moves one matrix, given its gradient at each step, in float64."""
    gradients = gradients.reshape(len(gradients), -1, gradients.shape[-1])
    left, right = (np.eye(side) for side in gradients.shape[1:])
    moved = mean = square = of_rows = of_columns = 0.0
    for step, g in enumerate(gradients, start=1):
        mean = BETA_1 * mean + (1 - BETA_1) * g
        square = BETA_2 * square + (1 - BETA_2) * (left.T @ g @ right) ** 2
        adam = (left.T @ mean @ right / (1 - BETA_1**step)) / np.sqrt(square / (1 - BETA_2**step))
        moved = moved - RATE * left @ adam @ right.T
        of_rows = BETA_2 * of_rows + (1 - BETA_2) * g @ g.T
        of_columns = BETA_2 * of_columns + (1 - BETA_2) * g.T @ g
        if step <= REFRESH or step % REFRESH == 1:
            new_left, new_right = iterated(of_rows, left), iterated(of_columns, right)
            square = (new_left.T @ left) ** 2 @ square @ (right.T @ new_right) ** 2
            left, right = new_left, new_right
    return moved


def iterated(covariance, basis):
    return np.linalg.qr(covariance @ basis / np.trace(covariance) + 1e-7 * basis).Q


def displacements(gradients):
    """`gradients` has, for each variable, an array of its gradient at each step."""
    variables = [keras.Variable(np.zeros(g.shape[1:]), dtype=g.dtype.name) for g in gradients]
    optimizer = Soap(RATE, BETA_1, BETA_2, epsilon=1e-12, refresh_steps=REFRESH)
    for of_step in zip(*gradients, strict=True):
        optimizer.apply([tf.constant(g) for g in of_step], variables)
    return [variable.numpy() for variable in variables]


@pytest.fixture
def float64():
    """In float32, rounding picks the basis of the directions that no gradient has had yet."""
    keras.config.set_floatx("float64")
    yield
    keras.config.set_floatx("float32")


def test_stacked_variables_move_as_each_would_alone_in_numpy(float64):
    rng = np.random.default_rng(0)
    gradients = [rng.normal(size=(11, *shape)) for shape in SHAPES]
    for moved, own in zip(displacements(gradients), gradients, strict=True):
        assert moved == pytest.approx(displacement_by_numpy(own).reshape(moved.shape), abs=1e-7)


def test_variable_without_gradient_stays_until_it_gets_one():
    gradients = np.zeros((6, 3, 4), dtype=np.float32)
    assert np.array_equal(displacements([gradients])[0], np.zeros((3, 4)))
    gradients[-1] = 1
    assert (displacements([gradients])[0] < 0).all()


def test_bases_become_the_eigenvectors_of_the_gradients_covariance():
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(4, 4))).Q for _ in range(2))
    gradient = tf.constant(left @ np.diag([8, 4, 2, 1]) @ right.T, tf.float32)
    optimizer, variable = Soap(RATE), keras.Variable(np.zeros((4, 4)), dtype="float32")
    for _ in range(11):
        optimizer.apply([gradient], [variable])
    bases = [slot.numpy()[0] for slot in optimizer.variables if slot.name.startswith("basis")]
    for basis, vectors in zip(bases, (left, right), strict=True):
        assert np.abs(basis.T @ vectors) == pytest.approx(np.eye(4), abs=1e-3)


def final_losses(optimizer, rates, steps=1000):
    """Minimise |A W B|², whose curvatures span 10⁶ and lie along no axis, at each peak rate."""
    rng = np.random.default_rng(0)
    bases = (np.linalg.qr(rng.normal(size=(6, 6))).Q for _ in range(2))
    a, b = (tf.constant(q * np.logspace(0, -1.5, 6) @ q.T, tf.float32) for q in bases)
    weights = keras.Variable(rng.normal(size=(6, 6)), dtype="float32")
    optimizer.build([weights])
    start = [(variable, variable.numpy()) for variable in [weights, *optimizer.variables]]

    @tf.function(jit_compile=True, autograph=False)
    def step(rate):
        residual = a @ weights @ b
        optimizer.learning_rate = rate
        optimizer.apply([2 * a @ residual @ b], [weights])
        return tf.reduce_sum(residual**2)

    for rate in rates:
        for variable, value in start:
            variable.assign(value)
        losses = [step(tf.constant(rate * (1 - n / steps))) for n in range(steps)]
        yield float(losses[-1])


def test_ill_conditioned_problem_ends_lower_than_with_adam_each_at_its_best_rate():
    soap, adam = (
        min(final_losses(kind(RATE, beta_1=0.95, beta_2=0.99, epsilon=1e-8), [0.1, 0.3, 1.0]))
        for kind in (Soap, keras.optimizers.Adam)
    )
    assert soap < adam / 5


def test_settings_survive_the_keras_config():
    twin = Soap.from_config(Soap(0.5, 0.6, 0.7, 1e-3, 4, global_clipnorm=2.0).get_config())
    assert (twin.beta_1, twin.beta_2, twin.epsilon, twin.refresh_steps) == (0.6, 0.7, 1e-3, 4)
    assert (float(twin.learning_rate), twin.global_clipnorm) == (0.5, 2.0)
