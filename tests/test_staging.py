"""Staging moves a job's reads and logs to $TMPDIR, and leaves nothing there."""

import shutil
import tempfile

import numpy as np
import pytest

from potflow.config import Training
from potflow.training.run import train_run
from potflow.training.run_folder import RunFolder
from potflow.training.staging import stage_cache, with_local_logs
from samples import cache_of
from toy import DRESS, TINY, molecules, part_of, same_weights


@pytest.fixture
def local(tmp_path, monkeypatch):
    (tmp_path / "local").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "local"))
    return tmp_path / "local"


@pytest.fixture
def cache(tmp_path):
    return cache_of(molecules(20), tmp_path)


def test_a_staged_cache_reads_nothing_more_from_its_folder(cache, local):
    before = cache.read(np.arange(20))["positions"]
    stage_cache(cache)
    (cache.folder / "shard-00000.tfrecord").write_bytes(b"")
    np.testing.assert_array_equal(cache.read(np.arange(20))["positions"], before)
    assert not list(local.iterdir())


def test_a_cache_that_does_not_fit_is_read_where_it_lies(cache, local, caplog):
    cache.bytes = 2 * shutil.disk_usage(local).total
    stage_cache(cache)
    assert "Too little free space" in caplog.text
    assert len(cache.read(np.arange(20))["energy"]) == 20


def test_logs_come_back_at_each_checkpoint_and_after_an_error(tmp_path, local):
    shared = RunFolder.at(tmp_path / "run")
    with pytest.raises(KeyboardInterrupt), with_local_logs(shared) as folder:
        assert folder.tensorboard.is_relative_to(local)
        (folder.tensorboard / "dump").mkdir()
        (folder.tensorboard / "dump/events").write_text("one")
        assert not shared.tensorboard.exists()
        folder.after_checkpoint()
        assert (shared.tensorboard / "dump/events").read_text() == "one"
        (folder.tensorboard / "dump/events").write_text("one, two")
        raise KeyboardInterrupt
    assert (shared.tensorboard / "dump/events").read_text() == "one, two"
    assert not list(local.iterdir())


def test_training_copies_at_its_checkpoints_and_gives_the_same_model(
    tmp_path, local, uncompiled, monkeypatch
):
    def trained(staged):
        part, folder = part_of(molecules(8), tmp_path), tmp_path / f"staged-{staged}"
        training = Training(steps=4, checkpoint_steps=2, optimizer="adam", stage_to_tmpdir=staged)
        return train_run(TINY, training, 0, part, None, DRESS, folder, version=1, hardware={})[0]

    copied, copy = [], shutil.copyfile
    monkeypatch.setattr(
        shutil, "copyfile", lambda a, b: copied.append(a.stat().st_size) or copy(a, b)
    )
    assert same_weights(trained(True), trained(False))
    assert 0 < copied[0] < copied[1]
