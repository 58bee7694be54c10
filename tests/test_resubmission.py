"""When a job that SLURM ended is submitted again, and with what."""

import fcntl
import threading

import pytest

from potflow.pipeline.layout import RUN, STATE, Job
from potflow.pipeline.sharing import wait_for_folder
from potflow.pipeline.slurm import attempts
from potflow.pipeline.slurm.attempts import Attempt
from potflow.pipeline.slurm.verdicts import Ending, judge

TRAIN = Job("train", ("small", "0"))
STOPPED = "error: small/seed-0: stopped by SIGTERM at step 9, which is saved. Run again to go on."
DIVERGED = "error: the loss is not finite at step 12. Lower `learning_rate`."


def first():
    return Attempt(**TRAIN._asdict(), key="k", slurm_id="7")


def submissions(endings, retries, unbounded=True):
    """How many jobs are submitted, if they end in these ways."""
    attempt = first()
    for count, ending in enumerate(endings, start=1):
        again, attempt, *_ = judge(attempt, ending, retries, unbounded)
        if not again:
            return count
        attempt.steps = ending.steps
    return len(endings) + 1


@pytest.mark.parametrize("state", ["TIMEOUT", "PREEMPTED", "CANCELLED", "NODE_FAIL", None])
def test_training_goes_on_while_its_checkpoint_advances(state):
    endings = [Ending(state, STOPPED, {"a": 10 * n}) for n in range(1, 51)]
    assert submissions(endings, retries=0) == 51
    assert submissions(endings, retries=3, unbounded=False) == 4


def test_attempts_that_get_nowhere_are_bounded_but_only_in_a_row():
    def ending(step):
        return Ending("PREEMPTED", STOPPED, {"a": step})

    assert submissions([ending(10)] * 20, retries=2) == 4
    assert submissions([ending(step) for step in (10, 10, 10, 20, 20, 20, 30)], retries=2) == 8


def test_error_of_its_own_ends_a_job_once_the_checkpoint_stands_still():
    assert submissions([Ending("FAILED", DIVERGED, {})] * 9, retries=3) == 1
    assert submissions([Ending("FAILED", DIVERGED, {"a": 10})] * 9, retries=3) == 2


def test_job_that_was_cancelled_in_the_queue_stays_cancelled():
    assert submissions([Ending("CANCELLED", "", {})] * 9, retries=3) == 1


def test_lost_peer_is_worth_another_attempt():
    log = "error: worker 0 of a:1, b:2: not all workers started within 600 s."
    assert submissions([Ending("FAILED", log, {})] * 9, retries=3) == 4


def test_further_checkpoint_of_other_settings_neither_hides_nor_feigns_an_advance():
    attempt = first().model_copy(update={"steps": {"old": 5000}})
    assert judge(attempt, Ending("TIMEOUT", STOPPED, {"old": 5000, "new": 9}), 0, True).again
    assert not judge(attempt, Ending("TIMEOUT", STOPPED, {"old": 5000}), 0, True).again


@pytest.mark.parametrize(
    ("ending", "memory", "time"),
    [
        (Ending("OUT_OF_MEMORY", "training from step 0", {}), 2, 1),
        (Ending("FAILED", "training from step 0", {}), 2, 1),
        (Ending("FAILED", "error: a worker was killed, most often for lack of memory.", {}), 2, 1),
        (Ending("FAILED", "error: step 3: out of GPU memory. Lower `batch_size`.", {}), 1, 1),
        (Ending("FAILED", "", {}), 1, 1),
        (Ending("PREEMPTED", "training from step 0", {}), 1, 1),
        (Ending("TIMEOUT", "training from step 0", {}), 1, 2),
        (Ending("TIMEOUT", STOPPED, {"a": 9}), 1, 1),
    ],
)
def test_only_what_ran_out_is_doubled(ending, memory, time):
    following = judge(first(), ending, 3, True).attempt
    assert (following.memory_factor, following.time_factor) == (memory, time)


def test_new_command_keeps_live_jobs_and_grown_memory_but_not_spent_retries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first().model_copy(update={"memory_factor": 4, "retries_used": 3}).save()
    attempts.start_afresh(live={"7"})
    assert attempts.attempt_at(TRAIN, "k").slurm_id == "7"
    attempts.start_afresh(live=())
    kept = attempts.attempt_at(TRAIN, "k")
    assert (kept.slurm_id, kept.retries_used, kept.memory_factor) == (None, 0, 4)
    assert attempts.attempt_at(TRAIN, "other settings").memory_factor == 1


def test_only_whole_checkpoints_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := TRAIN.path(RUN) / "checkpoints/a").mkdir(parents=True)
    for name in "step-09.npz", "step-10.npz", ".step-11.npz.partial", "step-12.damaged":
        (folder / name).touch()
    assert attempts.saved_steps(TRAIN) == {"a": 10}


def test_controller_waits_until_submit_has_left_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    STATE.mkdir(parents=True)
    controller = threading.Thread(target=wait_for_folder)
    with (STATE / "running").open("w") as claim:
        fcntl.flock(claim, fcntl.LOCK_EX)
        controller.start()
        controller.join(0.2)
        assert controller.is_alive()
    controller.join(30)
    assert not controller.is_alive()
