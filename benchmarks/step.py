"""The rate of the training step, with XLA and without, taking turns on the same batches."""

import time
from itertools import islice

import numpy as np

from potflow.config import Model, Training
from potflow.data.batches import Part
from potflow.data.dress import Dress
from potflow.data.schedules import Shuffled
from potflow.models.feed import Feed
from potflow.models.potential import Potential
from potflow.training.losses import Loss
from potflow.training.recipe import make_optimizer
from potflow.training.step import Step

_ROUNDS, _STEPS_PER_ROUND = 7, 40


def step_rates(train: Part, dress: Dress, training: Training) -> tuple[float, float]:
    """Median steps per second: compiled, then not. Both get the padding of the real run."""
    assert training.batch_size and training.steps
    schedule = Shuffled(train, training.batch_size, training.steps, seed=0)
    batches = list(islice(Feed(schedule, dress).batches(), _STEPS_PER_ROUND))
    loss = Loss.of(train, training)
    steps = [
        Step(
            Potential(Model(name="pinet"), dress, loss.size),
            loss,
            make_optimizer(training),
            compiled,
        )
        for compiled in (True, False)
    ]

    def rate(step: Step) -> float:
        start = time.perf_counter()
        for batch in batches:
            step.run(batch, np.float32(1e-3), np.float32(0.99)).numpy()
        return len(batches) / (time.perf_counter() - start)

    # The first round traces and compiles.
    rounds = [[rate(step) for step in steps] for _ in range(_ROUNDS + 1)][1:]
    compiled, plain = np.median(rounds, axis=0)
    return float(compiled), float(plain)
