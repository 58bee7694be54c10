"""Each `debug` switch has its effect on a real step, and none outlasts the run."""

import inspect
import logging

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.debug.lib.debug_events_reader import DebugDataReader
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

from potflow.config.debugging import Debugging
from potflow.data.batches import Batcher
from potflow.data.layouts import Shape
from potflow.errors import PotflowError
from potflow.models.feed import BATCH_SPEC
from potflow.pipeline.messages import collected
from potflow.training.debugging import Debugger
from potflow.training.losses import Loss
from toy import DRESS, molecules, part_of, random_potential
from trainers import VALIDATION, trainer


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    """With padding and no forces, so many of its labels are NaN."""
    part = part_of(molecules(2), tmp_path_factory.mktemp("debugging"))
    return Batcher(part.cache, DRESS)(part.rows, Shape(3, 16, 40))


@pytest.fixture(scope="module")
def loss_of():
    potential, loss = random_potential(), Loss(1.0, forces_weight=1.0)
    return lambda batch: loss.total(potential.predict(batch, derivatives=True), batch)


def train(folder, function, batches, first=1, **settings):
    """As the loop does. Returns what each step gave."""
    results = []
    with Debugger(Debugging(**settings), folder) as debugger:
        step = tf.function(function, [BATCH_SPEC], jit_compile=debugger.compiled, autograph=False)
        for number, batch in enumerate(batches, first):
            debugger.before_step(number)
            results.append(step(tf.nest.map_structure(tf.constant, batch)).numpy())
            debugger.after_step(number)
    return results


def longest(batch):
    return tf.reduce_max(tf.norm(batch.vectors, axis=1))


def test_eager_step_runs_its_python_each_time_with_values(batch, tmp_path):
    seen = []

    def watched(batch):
        seen.append(hasattr(batch.vectors, "numpy"))
        return longest(batch)

    train(tmp_path, watched, [batch] * 2, eager=True)
    assert seen == [True, True]
    train(tmp_path, watched, [batch] * 2)
    assert seen == [True, True, False]


def test_print_shows_values_only_with_xla_off(batch, tmp_path, capfd):
    def printing(batch):
        tf.print("atoms:", tf.size(batch.species))
        return longest(batch)

    train(tmp_path, printing, [batch], eager=True)
    assert "atoms: 16" in capfd.readouterr().err
    with pytest.raises(tf.errors.InvalidArgumentError, match="unsupported operations"):
        train(tmp_path, printing, [batch])


@pytest.mark.parametrize("eager", [False, True])
def test_check_numerics_passes_missing_labels_and_names_the_first_bad_operation(
    batch, loss_of, tmp_path, eager
):
    def faulty(batch):
        return loss_of(batch._replace(vectors=batch.vectors + 0 * tf.math.log(longest(batch)))) + 1

    with pytest.raises(PotflowError) as caught:
        train(
            tmp_path,
            faulty,
            [batch, batch._replace(vectors=0 * batch.vectors)],
            check_numerics=True,
            eager=eager,
        )
    line = inspect.getsourcelines(faulty)[1] + 1
    assert str(caught.value).startswith(
        f"step 2: `check_numerics` found NaN or infinity in the operation Log, from {__file__}, "
        f"line {line}. "
    )
    assert np.isnan(tf.math.log(-1.0))


def test_check_numerics_leaves_compiled_functions_and_other_errors_alone(tmp_path):
    with Debugger(Debugging(check_numerics=True), tmp_path):
        assert tf.function(tf.exp, jit_compile=True, autograph=False)(tf.constant(0.0)) == 1
    with (
        pytest.raises(tf.errors.InvalidArgumentError),
        Debugger(Debugging(check_numerics=True), tmp_path),
    ):
        tf.zeros(2) + tf.zeros(3)


@pytest.mark.parametrize(("variable", "warnings"), [("2", 0), ("0", 1)])
def test_log_level_quiets_python_and_says_if_it_comes_too_late_for_the_rest(
    tmp_path, monkeypatch, variable, warnings
):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", variable)
    with collected() as told, Debugger(Debugging(log_level=2), tmp_path):
        assert not tf.get_logger().isEnabledFor(logging.WARNING)
        assert tf.get_logger().isEnabledFor(logging.ERROR)
    assert tf.get_logger().isEnabledFor(logging.WARNING)
    assert ["TF_CPP_MIN_LOG_LEVEL=2" in text for text in told.warnings] == [True] * warnings


def test_dump_holds_the_health_of_each_tensor_and_can_be_made_again(batch, tmp_path):
    for vectors in (batch.vectors, np.nan * batch.vectors):
        train(tmp_path, longest, [batch._replace(vectors=vectors)], dump=True)
    with DebugDataReader(str(max(tmp_path.glob("dumps/*")))) as reader:
        reader.update()
        (root,) = (t for t in reader.graph_execution_traces() if t.op_type == "Sqrt")
    _, _, _, _, elements, _, _, nans, *_ = root.debug_tensor_value
    assert elements == nans == len(batch.vectors)


def steps_traced(folder):
    (path,) = folder.glob("plugins/profile/*/*.xplane.pb")
    return sorted(
        stat.int64_value or stat.uint64_value
        for plane in XSpace.FromString(path.read_bytes()).planes
        for line in plane.lines
        for event in line.events
        for stat in event.stats
        if plane.stat_metadata[stat.metadata_id].name == "step_num"
    )


@pytest.mark.parametrize(
    ("first", "last", "traced"), [(1, 6, [3, 4, 5]), (4, 6, [4, 5]), (1, 3, [3])]
)
def test_profile_has_those_of_its_steps_that_were_run(batch, tmp_path, first, last, traced):
    with collected() as told:
        train(tmp_path, longest, [batch] * (last - first + 1), first, profile_steps=[3, 5])
    assert steps_traced(tmp_path) == traced
    assert not told.warnings
    assert told.notes[0].startswith(f"steps {traced[0]} to {traced[-1]} are traced")


def test_profile_is_written_when_a_step_fails(tmp_path):
    with pytest.raises(KeyError), Debugger(Debugging(profile_steps=[1, 5]), tmp_path) as debugger:
        debugger.before_step(1)
        raise KeyError
    assert steps_traced(tmp_path) == [1]


def test_profile_of_steps_that_never_come_is_warned_of(batch, tmp_path):
    with collected() as told:
        train(tmp_path, longest, [batch], profile_steps=[3, 5], eager=True)
    assert "none of these steps was run" in told.warnings[0]
    assert not list(tmp_path.iterdir())


def test_second_profiler_is_refused(batch, tmp_path):
    refused = pytest.raises(PotflowError, match="another TensorFlow profiler")
    with tf.profiler.experimental.Profile(str(tmp_path)), refused:
        train(tmp_path, longest, [batch], profile_steps=[1, 1])


@pytest.mark.slow
def test_trainer_runs_under_every_switch_and_check_numerics_finds_the_users_line(tmp_path):
    def penalty(weights):
        return tf.math.log(gate)

    gate = tf.Variable(1.0)
    debug = {"check_numerics": True, "dump": True, "profile_steps": [3, 4]}
    own = trainer(tmp_path, validation=VALIDATION, penalty_fn=penalty, batch_cache=2, debug=debug)
    own.add_task("post_epoch", lambda _: gate.assign(0.0))
    line = inspect.getsourcelines(penalty)[1] + 1
    with pytest.raises(PotflowError, match=rf"^steps? 4.* Log, from {__file__}, line {line}\."):
        own.train(steps=100)
    (dumps,) = tmp_path.rglob("dumps")
    assert list(dumps.glob("*/*.graph_execution_traces"))
    assert steps_traced(dumps.parent) == [3, 4]
