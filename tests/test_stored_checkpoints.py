"""A checkpoint of each released format is found under its old name, and its run goes on.

stored/format-1/run has step 25 of 40, and the history of the same run unbroken.
"""

import shutil
from pathlib import Path

import ase.io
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

STORED = Path(__file__).parent / "stored/format-1/run"
(CHECKPOINT,) = STORED.glob("checkpoints/*/*.npz")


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
    structures = [
        Structure("any", a.numbers.astype(np.uint8), a.positions, energy=a.get_potential_energy())
        for a in ase.io.read(STORED / "data.xyz", ":")
    ]
    cache, rows = Cache.of(structures, TINY.cutoff), np.arange(24)
    data = Part(cache, rows[:20]), Part(cache, rows[20:]), fit_dress(cache.catalogue, rows[:20])
    training = Training(steps=40, batch_size=6)
    _, record = train_run(TINY, training, 0, *data, tmp_path, version=2, hardware={})
    assert (record["checkpoints"], record["resumed_from"]) == (CHECKPOINT.parent.name, [25])
    history = pd.DataFrame(record["history"]).drop(columns="seconds")
    expected = pd.read_csv(STORED / "history.csv")
    assert list(history) == list(expected)
    assert history.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-4)
