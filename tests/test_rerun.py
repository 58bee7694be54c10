"""A whole script that is killed, and run again from its top."""

from contextlib import suppress

import numpy as np
import pytest

from potflow.training.checkpoints import read_checkpoint
from trainers import TRAIN, VALIDATION, flat, trainer, without_times

pytestmark = pytest.mark.usefixtures("uncompiled")


class Killed(BaseException):
    pass


def kill(*_):
    raise Killed


def restored(folder, killed_after=None, **settings):
    made = trainer(folder, checkpoint_steps=1, **settings)
    made.add_task("pre_batch", lambda own, _: own.step == killed_after and kill())
    made.restore()
    return made


def test_what_lies_between_two_calls_is_done_once(tmp_path):
    def script(folder, killed_after=None):
        made = restored(folder, killed_after, validation=VALIDATION, batch_size=12)
        made.train(steps=1)
        made.save_energy_params(folder / "first")
        made.save_trainer(folder / "first.npz")
        made.load_energy_params(folder / "first")
        made.params = {name: 0.9 * own for name, own in made.params.items()}
        assert made.update_with_samples(TRAIN[:2]).loss > 0
        made.reset_convergence_losses()
        with suppress(Killed):
            made.train(steps=3)
        weights = [flat(own).tobytes() for own in (made.params, made.best_params)]
        state = read_checkpoint(max(folder.glob("checkpoints/*.npz"))).state
        with np.load(folder / "first/weights.npz") as first:
            files = flat(first).tobytes(), read_checkpoint(folder / "first.npz").state.step
        return weights, without_times(made.history), state.watched_losses, files

    assert script(tmp_path / "a", killed_after=2) != (unbroken := script(tmp_path / "b"))
    assert script(tmp_path / "a") == unbroken
    assert script(tmp_path / "a") == unbroken


def test_another_script_is_not_passed_over_nor_is_a_call_that_was_cut_short(tmp_path):
    first = restored(tmp_path, killed_after=1)
    for _ in range(2):
        with pytest.raises(Killed):
            first.train(steps=2)
        first.save_trainer(tmp_path / "checkpoints/step-0000000001.npz")
    second = restored(tmp_path)
    second.train(steps=2)
    assert second.step == 2
    second.train(steps=3)
    other = restored(tmp_path)
    other.train(steps=1)
    other.params = {name: 0 * own for name, own in other.params.items()}
    assert not flat(other.params).any()


def test_post_training_that_a_kill_cut_short_runs_once_and_its_state_is_saved(tmp_path):
    def script(*more):
        made = restored(tmp_path)
        ends = made.checkpoint("ends", [])
        for task in (*more, lambda own: ends.append(own.step)):
            made.add_task("post_training", task)
        with suppress(Killed):
            made.train(steps=1)
        return ends

    assert [script(kill), script(), script(kill), script()] == [[], [1], [1], [1]]


@pytest.mark.parametrize(("stated", "rows"), [(2, [2, 3, 4]), (3, [2, 3, 6])])
def test_epoch_length_that_a_task_set_comes_back_unless_the_script_changed(tmp_path, stated, rows):
    for killed_after, length in (3, 2), (None, stated):
        made = restored(tmp_path, killed_after)
        made.set_batches_per_epoch(length)
        made.add_task("post_epoch", lambda own: own.epoch == 1 and own.set_batches_per_epoch(1))
        with suppress(Killed):
            made.train(epochs=3)
    assert [row["step"] for row in made.history] == rows
