"""The trainer from Python: its model, loss, optimizer, length, tasks and weights."""

import re
import signal
import sys
import types
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from ase import Atoms

import potflow
from potflow import PotflowError
from potflow.config import Training
from potflow.training.replicas import Replicas
from potflow.training.stopping import reason_to_stop
from toy import TINY
from trainers import TRAIN, VALIDATION, flat, structures, trainer, updates_of, without_times

pytestmark = pytest.mark.usefixtures("uncompiled")


def squared(predicted, target):
    return tf.square(predicted.energies - target.energies)


def energy_errors(made, data, params=None):
    return np.array(
        [a.energy - b.energy for a, b in zip(made.predict(data, params), data, strict=True)]
    )


def test_own_loss_is_what_is_minimised_and_each_term_is_reported():
    def loss_fn(predicted, target):
        errors = predicted.energies - target.energies
        return {"square": tf.square(errors), "per_atom": tf.abs(errors) / target.atoms}

    made = trainer(validation=VALIDATION, loss_fn=loss_fn, batch_size=12, optimizer="adam")
    errors, updates = energy_errors(made, TRAIN), updates_of(made)
    per_atom = np.mean(abs(errors) / [len(s.numbers) for s in TRAIN])
    expected = {"square_loss": np.mean(errors**2), "per_atom_loss": per_atom}
    expected |= {"loss": sum(expected.values()), "energy_mae": np.mean(abs(errors))}
    assert made.evaluate("train") == pytest.approx(expected, rel=1e-5)
    made.train(steps=2)
    assert updates[1].loss < updates[0].loss == pytest.approx(expected["loss"], rel=1e-5)
    assert "validation_per_atom_loss" in made.history[0]


def test_own_loss_gets_nothing_from_missing_labels_or_padding_even_through_a_root():
    def loss_fn(predicted, target):
        return target.per_structure(tf.norm(predicted.forces - target.forces, axis=1))

    data = [replace(TRAIN[0], forces=np.ones((len(TRAIN[0].numbers), 3))), *TRAIN[1:4]]
    made = trainer(data=data, loss_fn=loss_fn)
    lengths = np.linalg.norm(made.predict(data[:1])[0].forces - 1, axis=1)
    updates = updates_of(made)
    made.train(steps=1)
    assert updates[0].loss == pytest.approx(lengths.sum() / 4, rel=1e-5)
    assert 0 < updates[0].gradient_norm < np.inf


def test_penalty_adds_to_the_loss_and_its_gradient():
    def penalty_fn(params):
        return 0.25 * tf.add_n([tf.reduce_sum(tf.square(own)) for own in params.values()])

    plain, penalised = trainer(), trainer(penalty_fn=penalty_fn)
    start, losses = flat(plain.params), [updates_of(plain), updates_of(penalised)]
    assert penalised.evaluate("train")["penalty"] == pytest.approx(0.25 * start @ start)
    plain.train(steps=1)
    penalised.train(steps=1)
    assert losses[1][0].loss - losses[0][0].loss == pytest.approx(0.25 * start @ start, rel=1e-5)
    assert flat(penalised.params) - flat(plain.params) == pytest.approx(-0.005 * start, abs=1e-6)


def test_keras_optimizer_moves_by_its_own_schedule_without_clipping():
    schedule = keras.optimizers.schedules.ExponentialDecay(1e-3, 1, 0.5)
    made = trainer(optimizer=keras.optimizers.SGD(schedule), loss_fn=lambda *a: 50 * squared(*a))
    updates, points = updates_of(made), [flat(made.params)]
    made.add_task("post_batch", lambda own, _: points.append(flat(own.params)))
    made.train(steps=2)
    norms = np.array([update.gradient_norm for update in updates])
    assert norms.min() > 1
    moves = np.linalg.norm(np.diff(points, axis=0), axis=1)
    assert moves == pytest.approx(norms * [1e-3, 5e-4], rel=1e-3)


def test_weights_excluded_from_decay_by_name_do_not_decay():
    optimizer = keras.optimizers.SGD(0.1, weight_decay=5.0)
    optimizer.exclude_from_weight_decay(var_names=["bias", "other"])
    made = trainer(optimizer=optimizer, loss_fn=lambda *a: 0 * squared(*a))
    made.params = {name: np.ones_like(own) for name, own in made.params.items()}
    made.train(steps=1)
    found = {(name.endswith("bias"), float(own.mean())) for name, own in made.params.items()}
    assert found == {(True, 1.0), (False, 0.5)}
    optimizer.exclude_from_weight_decay(var_list=[keras.Variable(1.0)])
    with pytest.raises(PotflowError, match="Exclude them by `var_names`"):
        trainer(optimizer=optimizer)


def test_network_from_a_notebook_trains_and_its_saved_model_loads(tmp_path, monkeypatch):
    class Repulsion(potflow.Network):
        def __init__(self, settings, elements, initializers):
            super().__init__(settings, elements, initializers)
            self.height = self.add_weight(shape=(), initializer="ones", name="height")

        def call(self, graph):
            gaps = tf.nn.relu(self.settings.cutoff - tf.norm(graph.vectors, axis=1))
            return self.height * tf.math.unsorted_segment_sum(
                gaps**2 / 100, graph.first, tf.size(graph.species)
            )

    monkeypatch.setitem(sys.modules, "cell", types.ModuleType("cell"))
    Repulsion.__module__ = "cell"
    made = trainer(model={"name": Repulsion, "cutoff": 3.0})
    made.train(steps=1)
    ((name, height),) = made.params.items()
    assert name.endswith("height") and height != 1
    made.save_energy_params(tmp_path / "model")
    atoms = Atoms(TRAIN[0].numbers, TRAIN[0].positions)
    assert potflow.Calculator(tmp_path / "model").get_potential_energy(atoms) == made.energy_fn(
        atoms
    )


def test_batch_per_device_sets_the_batch():
    made = trainer(batch_per_device=5)
    updates = updates_of(made)
    made.train(steps=1)
    assert len(set(updates[0].ids)) == 5


def test_batch_cache_runs_several_steps_in_a_call_and_changes_no_bit(monkeypatch):
    calls, run = [], Replicas.run

    def counted(self, batches, *rest):
        calls.append(len(batches))
        return run(self, batches, *rest)

    monkeypatch.setattr(Replicas, "run", counted)
    single, several = (trainer(batch_size=2, batch_cache=held) for held in (1, 4))
    single.train(epochs=1)
    several.train(epochs=1)
    assert calls == [1] * 6 + [4, 2]
    assert np.array_equal(flat(single.params), flat(several.params))
    assert without_times(single.history) == without_times(several.history)


def test_tasks_are_called_in_order_and_an_epoch_has_each_structure_once(capsys):
    made, calls = trainer(), []
    triggers = [
        f"{when}_{what}" for what in ("training", "epoch", "batch") for when in ("pre", "post")
    ]
    for trigger in triggers:
        made.add_task(trigger, lambda own, *_, name=trigger: calls.append((name, own.step)))
    updates = updates_of(made)
    made.train(epochs=2)

    def epoch(start):
        steps = range(start, start + 3)
        batches = [call for n in steps for call in (("pre_batch", n), ("post_batch", n + 1))]
        return [("pre_epoch", start), *batches, ("post_epoch", start + 3)]

    assert calls == [("pre_training", 0), *epoch(0), *epoch(3), ("post_training", 6)]
    assert sorted(name for u in updates[3:] for name in u.ids) == sorted(s.id for s in TRAIN)
    assert [row["step"] for row in made.history] == [3, 6]
    made.add_task("pre_epoch", squared)
    made.print_training_tasks()
    assert "\n  pre_epoch: <lambda>, squared\n    pre_batch: <lambda>\n" in capsys.readouterr().out


def test_shorter_epochs_validate_sooner_and_still_go_through_all_the_data():
    made = trainer()
    made.set_batches_per_epoch(1)
    updates = updates_of(made)
    made.train(epochs=3)
    assert (made.epoch, [row["step"] for row in made.history]) == (3, [1, 2, 3])
    assert len({name for update in updates for name in update.ids}) == 12


def test_rate_falls_over_each_call_or_over_the_stated_steps(caplog):
    def rates(*calls, **settings):
        made = trainer(optimizer="adam", learning_rate=0.04, **settings)
        for steps in calls:
            made.train(steps=steps)
        return [row["learning_rate"] for row in made.history]

    assert rates(2, 4, 4) == pytest.approx([0.04, 0.02, 0.04, 0.02])
    assert "nothing is trained: 4 steps are done" in caplog.text
    assert rates(2, None, steps=4) == pytest.approx([0.04, 0.03, 0.02, 0.01])


def test_shorter_call_after_ctrl_c_gets_its_own_fall_and_validations():
    made = trainer(optimizer="adam", learning_rate=0.03)
    made.add_task("pre_batch", lambda own, _: own.step or signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        made.train(steps=10_000)
    made.train(steps=3)
    assert [row["learning_rate"] for row in made.history] == pytest.approx([0.02, 0.01])


@pytest.mark.parametrize(
    ("rule", "losses", "stops_after"),
    [
        ({}, [1, 2, 3, 4, 5, 6], None),
        ({"window_median": 3}, [5, 4, 3, 99, 2, 2, 2, 3, 3], 9),
        ({"window_median": 1}, [3, 2, 2, 2.1], 4),
        ({"patience": 2}, [3, 4, 2, 2, 2.5], 5),
        ({"patience": 9, "window_median": 2}, [1, 2, 3, 4], 4),
    ],
)
def test_stopping_rules(rule, losses, stops_after):
    stops = [n for n in range(len(losses) + 1) if reason_to_stop(losses[:n], Training(**rule))]
    assert stops == ([stops_after] if stops_after else [])


@pytest.mark.parametrize(("rule", "last"), [("window_median", 2), ("patience", 3)])
def test_run_that_gets_worse_stops_keeps_its_best_and_goes_on_after_a_reset(rule, last):
    # A loss that trains away from the labels, while validation scores the distance to them.
    def uphill(predicted, target):
        return 2 * tf.stop_gradient(squared(predicted, target)) - squared(predicted, target)

    made = trainer(validation=TRAIN, loss_fn=uphill, batch_size=12, **{rule: last - 1})
    seen = []
    made.add_task("post_epoch", lambda own: seen.append(flat(own.params)))
    made.train(epochs=9)
    made.train(epochs=9)
    assert made.epoch == last
    assert np.array_equal(flat(made.best_params), seen[0])
    made.reset_convergence_losses()
    made.train(epochs=last + 1)
    assert np.array_equal(flat(made.best_params), seen[last])


def test_inference_weights_are_the_average_that_was_validated():
    made = trainer(validation=VALIDATION)
    made.train(epochs=1)
    scores = [made.evaluate(params=own) for own in (made.best_inference_params, made.best_params)]
    assert scores[0]["loss"] == made.history[0]["validation_loss"] != scores[1]["loss"]
    errors = energy_errors(made, VALIDATION, made.best_inference_params)
    assert made.history[0]["validation_energy_mae"] == pytest.approx(abs(errors).mean(), rel=1e-5)


def test_weights_are_set_saved_and_loaded_alone(tmp_path):
    made, atoms = trainer(), Atoms(TRAIN[0].numbers, TRAIN[0].positions)
    first, before = made.params, made.energy_fn(atoms)
    made.params = {name: own + 0.1 for name, own in first.items()}
    assert made.energy_fn(atoms) != before == made.energy_fn(atoms, first)
    made.save_energy_params(tmp_path / "model")

    other = trainer(data=None, seed=5)
    other.load_energy_params(tmp_path / "model")
    assert (other.step, other.energy_fn(atoms)) == (0, made.energy_fn(atoms))
    assert other.evaluate(TRAIN) == made.evaluate("train")
    other.set_dataset(VALIDATION)
    updates = updates_of(other)
    other.train(steps=1)
    moved = np.linalg.norm(flat(other.params) - flat(made.params))
    assert moved == pytest.approx(0.01 * updates[0].gradient_norm, rel=1e-3)

    with pytest.raises(PotflowError, match=r"`cutoff: 4.0`, but the trainer's has 3.0"):
        trainer(model=TINY.model_dump() | {"cutoff": 3}).load_energy_params(tmp_path / "model")
    with pytest.raises(PotflowError, match="is not just a model"):
        made.save_energy_params(tmp_path)
    with pytest.raises(PotflowError, match=r"params: `.*` is absent here"):
        made.params = dict(list(first.items())[1:])


def test_evaluate_takes_any_data_and_any_loss():
    made, data = trainer(), structures(3, seed=7)
    expected = np.mean(energy_errors(made, data) ** 2)
    assert made.evaluate(data, squared)["loss"] == pytest.approx(expected, rel=1e-5)


def test_update_with_samples_is_a_step_on_a_batch_that_holds_them():
    samples, made = structures(3, seed=9, name="new"), trainer(loss_fn=squared)
    start, update = made.params, made.update_with_samples(samples)
    assert update.ids[:3] == ["new@0", "new@1", "new@2"] and made.step == 0
    (mate,) = (s for s in TRAIN if s.id == update.ids[3])
    direct = trainer(loss_fn=squared)
    direct.params = start
    direct.set_dataset([*samples, mate])
    direct.train(steps=1)
    assert flat(made.params) == pytest.approx(flat(direct.params), abs=1e-6)
    assert np.abs(flat(made.params) - flat(start)).max() > 1e-3

    before = flat(made.params)
    assert made.update_with_samples(samples, learning_rate=1e-30).ids != update.ids
    with pytest.raises(PotflowError, match="not finite in the batch of new@0"):
        made.update_with_samples(replace(samples[0], energy=1e30))
    assert flat(made.params) == pytest.approx(before, abs=1e-20)
    with pytest.raises(PotflowError, match="12 samples for a batch of 4"):
        made.update_with_samples(TRAIN)


def test_log_file_gets_each_row_and_the_error_that_ends_a_run(tmp_path):
    made = trainer(log_file=tmp_path / "logs/train.log")
    made.train(steps=2)
    made.add_task("pre_batch", lambda own, _: own.train(steps=9))
    with pytest.raises(PotflowError):
        made.train(steps=3)
    text = (tmp_path / "logs/train.log").read_text()
    assert re.findall(r"step (\d)/2, loss", text) == ["1", "2"]
    assert "error: a task cannot call `train`" in text.splitlines()[-1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: trainer(stepz=3), "Trainer: stepz: unknown key. Did you mean `steps`?"),
        (lambda: trainer(cutoff=3), "`cutoff` belongs under model"),
        (lambda: trainer(model={"depth": 0}), "Trainer: model.depth: "),
        (lambda: trainer(learning_rate=0.1), "no effect beside your own `optimizer`"),
        (lambda: trainer(loss_fn=squared, forces_weight=2), "no effect beside your own `loss_fn`"),
        (lambda: trainer(batch_size=2, batch_per_device=2), "not both"),
        (lambda: trainer(debug={"profile_steps": [1, 2]}), "written to `folder`"),
        (lambda: trainer().train(epochs=1, steps=1), "not both"),
        (lambda: trainer().train(epochs=0.5), "`epochs` must be a whole number"),
        (lambda: trainer(data=None).train(), "no data for `train`"),
        (lambda: trainer().evaluate("test"), "no data for `test`"),
        (lambda: trainer().add_task("post_step", print), "Choose from: pre_training"),
        (lambda: trainer(loss_fn=lambda *a: tf.reduce_mean(squared(*a))).train(), "no mean"),
        (lambda: trainer(penalty_fn=lambda params: 0.1).train(), "one number, as a tensor"),
    ],
)
def test_mistake_is_refused_with_its_remedy(mistake, message):
    with pytest.raises(PotflowError, match=re.escape(message)):
        mistake()
