"""A checkpoint of each released format is found under its old name, and its run goes on.

stored/format-1/run has step 25 of 40, and the history of the same run unbroken.
stored/format-2/run has step 4 of the 6 that `script` trains, and its history likewise.
"""

import shutil
from pathlib import Path

import ase.io
import keras
import numpy as np
import pandas as pd
import pytest

from potflow.config import Training
from potflow.data.batches import Part
from potflow.data.cache import Cache
from potflow.data.dress import fit_dress
from potflow.structure import Structure
from potflow.training.checkpoints import read_checkpoint
from potflow.training.run import train_run
from toy import TINY
from trainers import trainer, without_times

STORED = Path(__file__).parent / "stored/format-1/run"
(CHECKPOINT,) = STORED.glob("checkpoints/*/*.npz")


def stored_structures():
    return [
        Structure("any", a.numbers.astype(np.uint8), a.positions, energy=a.get_potential_energy())
        for a in ase.io.read(STORED / "data.xyz", ":")
    ]


def test_format_1_opens_whole():
    checkpoint = read_checkpoint(CHECKPOINT)
    with np.load(CHECKPOINT) as stored:
        for key in set(stored) - {"format", "state"}:
            group, _, name = key.partition("/")
            assert np.array_equal(checkpoint.arrays[group][name], stored[key])
    losses = [row["validation_loss"] for row in checkpoint.state.history]
    assert checkpoint.state.watched_losses == losses and len(losses) == 12


def test_format_1_goes_on_with_the_batches_and_rates_that_it_would_have_had(tmp_path, uncompiled):
    shutil.copytree(STORED / "checkpoints", tmp_path / "checkpoints")
    cache, rows = Cache.of(stored_structures(), TINY.cutoff), np.arange(24)
    data = Part(cache, rows[:20]), Part(cache, rows[20:]), fit_dress(cache.catalogue, rows[:20])
    training = Training(steps=40, batch_size=6)
    _, record = train_run(TINY, training, 0, *data, tmp_path, version=2, hardware={})
    assert (record["checkpoints"], record["resumed_from"]) == (CHECKPOINT.parent.name, [25])
    history = pd.DataFrame(record["history"]).drop(columns="seconds")
    expected = pd.read_csv(STORED / "history.csv")
    assert list(history) == list(expected)
    assert history.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-4)


def script(folder):
    """It uses all that format 2 added. Returns the history, and the rates that its task set."""
    data, optimizer = stored_structures(), keras.optimizers.Adam(0.01)
    made = trainer(folder, data[:20], data[20:], optimizer=optimizer, checkpoint_steps=4)
    random = made.checkpoint("random", np.random.default_rng(0))
    rates = made.checkpoint("rates", [])

    def jolt(own):
        rates.append(np.float32(random.uniform(0.5, 1) * float(optimizer.learning_rate)))
        optimizer.learning_rate = rates[-1]
        own.set_batches_per_epoch(1)

    made.set_batches_per_epoch(2)
    made.add_task("post_epoch", jolt)
    made.restore()
    made.train(epochs=1)
    made.update_with_samples(data[:1])
    made.train(epochs=5)
    return pd.DataFrame(without_times(made.history)).assign(next_rate=rates)


def test_format_2_goes_on_as_its_script_would_have(tmp_path, uncompiled, caplog):
    stored = STORED.parents[1] / "format-2/run"
    shutil.copytree(stored / "checkpoints", tmp_path / "checkpoints")
    history, expected = script(tmp_path), pd.read_csv(stored / "history.csv")
    assert read_checkpoint(tmp_path / "checkpoints/step-0000000006.npz").state.resumed_from == [4]
    assert list(history) == list(expected) and "saved with other" not in caplog.text
    assert history.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-4)
