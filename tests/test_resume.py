"""A trainer that is stopped, in any way, and goes on."""

import re
import resource
import signal
from collections import Counter
from dataclasses import replace
from functools import cache

import keras
import numpy as np
import pytest
import tensorflow as tf

from potflow import PotflowError
from potflow.training import keeper, scaling
from potflow.training.checkpoints import load_checkpoint, read_checkpoint
from trainers import TRAIN, VALIDATION, flat, saved_steps, trainer, updates_of, without_times

pytestmark = pytest.mark.usefixtures("uncompiled")


def with_everything(folder):
    """It has momentum, a rate that a task changes at random, and state of the user's own."""
    optimizer = keras.optimizers.SGD(0.1, momentum=0.5)
    made = trainer(folder, validation=VALIDATION, optimizer=optimizer)
    random = made.checkpoint("random", np.random.default_rng(0))
    calls = made.checkpoint("calls", [])

    def jolt(own):
        optimizer.learning_rate = float(optimizer.learning_rate) * random.uniform(0.5, 1)
        calls.append(own.step)

    made.add_task("pre_epoch", jolt)
    return made, calls


def outcome(made, calls):
    weights = (made.params, made.best_params, made.best_inference_params)
    return [flat(own).tobytes() for own in weights], without_times(made.history), calls


@cache
def unbroken():
    made, calls = with_everything(None)
    made.train(epochs=2)
    return outcome(made, calls)


def at_step(made, step, action):
    made.add_task("post_batch", lambda own, _: own.step == step and action())


@pytest.mark.parametrize(("name", "step"), [("SIGTERM", 4), ("SIGURG", 3), ("SIGINT", 5)])
def test_signal_saves_the_step_under_way_and_the_run_goes_on_bit_identical(tmp_path, name, step):
    number = getattr(signal, name)
    (made, _), handler = with_everything(tmp_path), signal.getsignal(number)
    made.add_task("pre_batch", lambda own, _: own.step == step - 1 and signal.raise_signal(number))
    kind = KeyboardInterrupt if name == "SIGINT" else PotflowError
    with pytest.raises(kind, match=f"stopped by {name} at step {step}, which is saved"):
        made.train(epochs=2)
    assert (saved_steps(tmp_path), signal.getsignal(number)) == ([step], handler)
    again, calls = with_everything(tmp_path)
    assert again.restore()
    again.train(epochs=2)
    assert outcome(again, calls) == unbroken()


def test_second_ctrl_c_does_not_wait_but_a_second_sigterm_does(tmp_path):
    for number, saved in (signal.SIGINT, []), (signal.SIGTERM, [2]):
        made = trainer(tmp_path / number.name)
        at_step(made, 1, lambda number=number: [signal.raise_signal(number) for _ in range(2)])
        with pytest.raises((KeyboardInterrupt, PotflowError)):
            made.train(steps=5)
        assert saved_steps(tmp_path / number.name) == saved


def test_checkpoints_come_by_steps_by_the_clock_and_at_the_end(tmp_path, monkeypatch):
    made, seen = trainer(tmp_path, checkpoint_steps=4, checkpoint_minutes=2.5), set()
    monkeypatch.setattr(keeper, "monotonic", lambda: 60.0 * made.step)
    made.add_task("pre_batch", lambda *_: seen.update(saved_steps(tmp_path)))
    made.train(steps=9)
    assert (seen, saved_steps(tmp_path)) == ({3, 4, 7, 8}, [8, 9])


def test_full_disk_is_a_clear_error_and_keeps_the_last_checkpoint(tmp_path):
    made, limits = trainer(tmp_path, checkpoint_steps=1), resource.getrlimit(resource.RLIMIT_FSIZE)
    write = keeper.Keeper.save

    def with_no_room(self):
        # A real write that fails part of the way, as on a full disk.
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000 if made.step == 2 else -1, limits[1]))
        try:
            write(self)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    message = "cannot be written: File too large. The one of step 1 is kept. Check the free space"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(PotflowError, match=message):
        patch.setattr(keeper.Keeper, "save", with_no_room)
        made.train(steps=3)
    assert {p.name for p in (tmp_path / "checkpoints").iterdir()} == {"lock", "step-0000000001.npz"}
    made.train(steps=3)
    assert load_checkpoint(tmp_path / "checkpoints").state.step == 3


def test_curves_and_log_that_cannot_be_written_only_warn(tmp_path, caplog):
    (tmp_path / "tensorboard").touch()
    trainer(tmp_path, log_file="/dev/full").train(steps=2)
    assert saved_steps(tmp_path) == [2]
    assert caplog.text.count("curves end here") == caplog.text.count("No space left") == 1


def test_folder_of_an_earlier_or_a_live_run_is_not_trained_over(tmp_path):
    first, second = trainer(tmp_path), trainer(tmp_path)
    assert not first.restore()

    def intrude():
        with pytest.raises(PotflowError, match="in use by another training job"):
            second.train(steps=1)

    at_step(first, 1, intrude)
    first.train(steps=2)
    with pytest.raises(PotflowError, match=r"holds step 2.*Call `restore\(\)`"):
        second.train(steps=1)


def test_full_checkpoint_goes_on_exactly_and_a_partial_one_has_no_optimizer(tmp_path):
    made, calls = with_everything(None)
    made.train(epochs=1)
    then = outcome(made, list(calls))
    for name in ("full", "partial"):
        made.save_trainer(tmp_path / name, full=name == "full")
    assert "optimizer" not in read_checkpoint(tmp_path / "partial").arrays
    made.train(epochs=2)
    end = outcome(made, list(calls))
    for name in ("full", "partial"):
        made.restore(tmp_path / name)
        assert outcome(made, calls) == then
        made.train(epochs=2)
        assert (outcome(made, calls) == end) == (name == "full")

    without_data = trainer(data=None)
    without_data.restore(tmp_path / "partial")
    made.restore(tmp_path / "full")
    assert without_data.evaluate(VALIDATION) == made.evaluate()


def test_own_state_of_each_kind_is_restored_in_place_even_if_named_late(tmp_path):
    nested = {1: (np.float32(0.1), {"a"}), ("x", 2): [np.arange(3), None, float("inf")]}
    given = [nested, Counter("aab"), np.eye(2), tf.Variable(3.0), keras.Variable([1.0, 2.0])]
    made = trainer()
    for number, own in enumerate(given):
        assert made.checkpoint(str(number), own) is own
    made.save_trainer(tmp_path / "a")
    passed_on = trainer()
    passed_on.restore(tmp_path / "a")
    passed_on.save_trainer(tmp_path / "a")

    again = trainer()
    again.restore(tmp_path / "a")
    blank = [{0: 0}, Counter("z"), np.ones((2, 2)), tf.Variable(0.0), keras.Variable([0.0, 0.0])]
    for number, own in enumerate(blank):
        again.checkpoint(str(number), own)
    assert repr(blank[:3]) == repr(given[:3])
    assert (blank[3].numpy(), blank[4].numpy().tolist()) == (3, [1, 2])
    for own, cause in (5, "cannot be restored in place"), ([print], "cannot be saved"):
        with pytest.raises(PotflowError, match=cause):
            again.checkpoint("bad", own)


def test_numpy_numbers_keep_their_bits_without_an_entry_each(tmp_path):
    numbers = [np.float32(0.1), np.float64("nan"), np.uint64(2**64 - 1), np.True_]
    made, again = trainer(), trainer()
    made.checkpoint("numbers", numbers)
    made.save_trainer(tmp_path / "a")
    assert "own" not in read_checkpoint(tmp_path / "a").arrays
    again.restore(tmp_path / "a")
    assert repr(again.checkpoint("numbers", [])) == repr(numbers)


def test_optimizer_that_is_now_made_with_another_rate_keeps_it(tmp_path, caplog):
    trainer(tmp_path, optimizer=keras.optimizers.SGD(0.5)).train(steps=1)
    again = trainer(tmp_path, optimizer=keras.optimizers.SGD(0.125, nesterov=True))
    again.restore()
    again.train(steps=2)
    assert [row["learning_rate"] for row in again.history] == [0.5, 0.125]
    assert "saved with other `learning_rate`, `optimizer settings`, so" in caplog.text


@pytest.mark.parametrize(("then", "now"), [({}, {"patience": 3}), ({"patience": 3}, {})])
def test_setting_changed_to_or_from_its_default_warns(tmp_path, caplog, then, now):
    trainer(**then).save_trainer(tmp_path / "a")
    trainer(**then).restore(tmp_path / "a")
    assert "saved with other" not in caplog.text
    trainer(**now).restore(tmp_path / "a")
    assert "saved with other `patience`, so" in caplog.text


def test_step_that_is_not_finite_changes_no_weight_and_such_weights_are_not_saved(tmp_path):
    made = trainer(loss_fn=lambda p, t: tf.sqrt(-1 - tf.square(p.energies)))
    before = made.params
    with pytest.raises(PotflowError, match="not finite at step 1"):
        made.train(steps=1)
    assert np.array_equal(flat(made.params), flat(before))
    made.params = {name: own * np.nan for name, own in before.items()}
    with pytest.raises(PotflowError, match="model: not written, as a weight is not finite"):
        made.save_energy_params(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_checkpoint_of_other_settings_warns_and_of_another_network_is_refused(tmp_path, caplog):
    trainer(tmp_path).train(steps=1)
    other = trainer(tmp_path, data=TRAIN[:8], optimizer="adam")
    other.restore()
    other.train(steps=2)
    assert re.search("saved with other `optimizer`.*`training data`", caplog.text)
    with pytest.raises(PotflowError, match="Give the trainer the same `model`"):
        trainer(tmp_path, model="pinet2").restore()
    (tmp_path / "text").write_text("no checkpoint")
    with pytest.raises(PotflowError, match="text: damaged, or no checkpoint"):
        other.restore(tmp_path / "text")


@pytest.mark.parametrize(("what", "held"), [("loss", 1), ("gradient", 4)])
def test_what_is_not_finite_names_its_step_and_whole_batch_and_is_not_saved(tmp_path, what, held):
    clean = trainer(batch_size=2)
    updates = updates_of(clean)
    clean.train(steps=5)
    data = [replace(s, energy=1e6) if s.id == updates[4].ids[1] else s for s in TRAIN]

    def loss_fn(predicted, target):
        errors = tf.square(predicted.energies - target.energies)
        # A root has no slope at 0, and no value below.
        return tf.sqrt(tf.where(errors < 1e9, errors + 1, 0 * errors - (what == "loss")))

    settings = {"batch_size": 2, "checkpoint_steps": 3, "batch_cache": held, "loss_fn": loss_fn}
    made = trainer(tmp_path, **settings)
    made.train(steps=1)
    made.set_dataset(data)
    start = f"the {what} is not finite at step 5, in the batch of {', '.join(updates[4].ids)}. "
    with pytest.raises(PotflowError, match=f"^{start}.*The checkpoint of step 3 is kept"):
        made.train(epochs=1)
    assert saved_steps(tmp_path) == [1, 3]


def scaled(factor, **settings):
    return trainer(loss_fn=lambda p, t: factor * tf.square(p.energies - t.energies), **settings)


def test_loss_scaling_keeps_a_gradient_that_float16_would_lose(monkeypatch):
    def first_layers_move(precision):
        made = scaled(1e-6, precision=precision, optimizer=keras.optimizers.SGD(1e6))
        name, before = next(iter(made.params.items()))
        made.train(steps=1)
        return np.ravel(made.params[name] - before)

    exact = first_layers_move("float32")
    tolerance = 0.02 * float(abs(exact).max())
    assert first_layers_move("mixed_float16") == pytest.approx(exact, abs=tolerance)
    monkeypatch.setattr(scaling, "FIRST_SCALE", 1.0)
    assert not first_layers_move("mixed_float16").any()


def test_overflow_skips_the_update_and_halves_the_scale_which_later_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(scaling, "STEPS_BEFORE_DOUBLING", 2)
    monkeypatch.setattr(scaling, "FIRST_SCALE", 2.0**23)
    settings = {"folder": tmp_path, "precision": "mixed_float16", "batch_size": 12}
    made, scales, moved = scaled(1.0, **settings), [], []
    for step in range(1, 6):
        before = flat(made.params)
        made.train(steps=step)
        moved.append(not np.array_equal(before, flat(made.params)))
        scales.append(
            int(np.log2(load_checkpoint(tmp_path / "checkpoints").arrays["scaling"]["scale"]))
        )
        if step == 1:
            made = scaled(1.0, **settings)
            made.restore()
    skipped = moved.index(True)
    low = 23 - skipped
    assert skipped > 1 and scales[: skipped + 2] == [*range(22, low - 1, -1), low, low + 1]


def test_gradient_that_no_scale_mends_stops_a_float16_run(monkeypatch):
    monkeypatch.setattr(scaling, "FIRST_SCALE", 4.0)
    with pytest.raises(PotflowError, match="the gradient is not finite at step 3"):
        scaled(1e12, precision="mixed_float16").train(steps=9)
