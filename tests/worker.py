"""What each process of tests/test_replicas.py does, in its own working directory."""

import json
import os
import signal
import sys
import threading
from dataclasses import replace
from functools import cache
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import potflow
from potflow.structure import Structure
from toy import TINY, dress_of, molecules
from trainers import TRAIN, flat
from trainers import trainer as small_trainer

RATE = 2.0**-40


def mixed_data():
    """Cells of 2 to 6 atoms with each choice of labels, and molecules with energies alone."""
    rng, cells = np.random.default_rng(0), []
    for n, atoms in enumerate(molecules(7, seed=3), 1):
        labels = {
            "energy": dress_of(atoms) + rng.normal(),
            "forces": rng.normal(size=(len(atoms), 3)),
            "stress": rng.normal(0, 0.02, 6),
        }
        kept = {name: own for bit, (name, own) in enumerate(labels.items()) if n >> bit & 1}
        cell, pbc = np.diag(rng.uniform(3.5, 5, 3)), np.ones(3, bool)
        numbers = atoms.numbers.astype(np.uint8)
        cells.append(Structure(f"cell@{n}", numbers, atoms.positions, cell, pbc, **kept))
    return cells + TRAIN[:7]


def new_trainer(folder="run", **settings):
    """Its first step barely moves a weight, and leaves −`RATE` × gradient as the momentum."""
    optimizer = cache(lambda: keras.optimizers.SGD(RATE, momentum=0.5))
    trainer = potflow.Trainer(
        TINY,
        folder,
        optimizer=optimizer,
        penalty_fn=lambda params: 1e-3 * sum(tf.reduce_sum(own**2) for own in params.values()),
        log_file=Path(folder, "log"),
        batch_cache=2,
        **settings,
    )
    trainer.set_dataset(mixed_data())
    trainer.set_dataset(mixed_data()[2:9], "validation")
    rng = np.random.default_rng(1)
    trainer.params = {k: w + rng.normal(0, 0.05, w.shape) for k, w in trainer.params.items()}
    return trainer, optimizer()


def report(name, value):
    print("report", json.dumps([name, value]), flush=True)


def failure_of(action):
    try:
        action()
    except potflow.PotflowError as error:
        return str(error)


def compare(halfway, **settings):
    """A gradient and its metrics; then the rest of the run that was saved in `halfway`."""
    trainer, _ = new_trainer(**settings)
    trainer.set_batches_per_epoch(1)
    trainer.train(epochs=1)
    trainer.save_trainer("gradient.npz")
    report("row", trainer.history[0])
    trainer.restore(halfway if trainer.is_chief else "only the chief reads")
    trainer.set_batches_per_epoch(None)
    trainer.train(epochs=3)
    report("weights", flat(trainer.params).tolist())
    trainer.save_energy_params("model")
    return trainer


def on_two_devices(halfway):
    trainer = compare(halfway, devices=2, batch_per_device=3)
    steps = trainer._learner.replicas.steps
    report("devices", [step.potential.variables[0].value.device[-5:] for step in steps])
    report("replicas", [flat(step.potential.get_weights()).tolist() for step in steps])
    report("compiled", [f._jit_compile for step in steps for f in (step.share, step.apply)])
    # One structure for two devices.
    for stage in ("train", "validation"):
        trainer.set_dataset(mixed_data()[6], stage)
    expected = trainer.evaluate("train")
    trainer.train(epochs=4)
    after = trainer.evaluate(params=trainer._learner.get("average"))
    report("alone", [expected, after, trainer.history[-1]])


def in_other_precisions():
    """How far a step on two devices is from that on one, with a loss that reads a variable."""

    def move(precision, devices):
        factor = cache(lambda: tf.Variable(1.0, dtype=tf.float64))

        def loss_fn(predicted, target):
            errors = tf.square(predicted.energies - target.energies)
            return tf.cast(factor(), errors.dtype) * errors

        made = small_trainer(
            optimizer=lambda: keras.optimizers.SGD(1.0),
            loss_fn=loss_fn,
            precision=precision,
            devices=devices,
        )
        factor().assign(0.0)
        before = flat(made.params)
        made.add_task("post_batch", lambda *_: factor().assign(0.01))
        made.train(steps=2)
        return flat(made.params) - before

    for precision in ("float64", "mixed_float16"):
        two, one = move(precision, 2), move(precision, 1)
        report(precision, float(np.linalg.norm(two - one) / np.linalg.norm(one)))


def in_two_processes(halfway):
    trainer = compare(halfway, batch_per_device=3)
    other = not trainer.is_chief

    def mischief(trainer, _):
        if other and trainer.step == 11:
            signal.raise_signal(signal.SIGTERM)
        if other and trainer.step == 14:
            os.kill(os.getpid(), signal.SIGKILL)

    trainer.add_task("post_batch", mischief)
    report("signal", failure_of(lambda: trainer.train(epochs=9)))
    trainer.set_dataset([replace(s, energy=float(other)) for s in mixed_data()])
    report("different", failure_of(lambda: trainer.train(epochs=9)))
    trainer.set_dataset(mixed_data())
    report("dead", failure_of(lambda: trainer.train(epochs=9)))


def stuck():
    # A first trainer joins the processes, with time to spare.
    potflow.Trainer()
    trainer, _ = new_trainer(worker_timeout=3, debug={"eager": True})
    trainer.add_task("pre_batch", lambda *_: trainer.is_chief or threading.Event().wait())
    report("stuck", failure_of(trainer.train))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
