"""The condition of one job, from its pulse, its receipt, the queue and its log."""

import os
import re
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from potflow.pipeline.failures import FINISHED, cause_of
from potflow.pipeline.layout import Job
from potflow.pipeline.plan import Plan
from potflow.pipeline.receipts import is_current
from potflow.pipeline.slurm.attempts import attempt_at
from potflow.pipeline.status.marks import pulse_file
from potflow.pipeline.status.pulse import Pulse
from potflow.pipeline.status.scene import Scene

# A job's own words for an end that came from outside.
_INTERRUPTED = re.compile(r"stopped by (SIG\w+|a signal)|: interrupted\. ")
_SIGNALS = {"SIGURG": "out of time", "SIGINT": "interrupted"}
_SLURM_ENDS = {
    "TIMEOUT": "out of time",
    "DEADLINE": "out of time",
    "OUT_OF_MEMORY": "out of memory",
    "PREEMPTED": "pre-empted",
    "CANCELLED": "cancelled",
    "NODE_FAIL": "cut off from its node",
}
# Enough for a long error and its traceback. A log with TensorFlow's debugging can have gigabytes.
_TAIL_BYTES = 256_000


class Phase(Enum):
    IDLE = auto()
    QUEUED = auto()
    RUNNING = auto()
    RUNNING_OTHERWISE = auto()  # with other data or settings than the plan's
    STOPPED = auto()
    FAILED = auto()
    FINISHED = auto()


class Condition(NamedTuple):
    """`why` is the place in the queue, or the cause of a stop or failure."""

    phase: Phase
    why: str = ""
    pulse: Pulse | None = None


def condition_of(job: Job, plan: Plan, scene: Scene) -> Condition:
    key, pulse = plan.key(job), Pulse.read(pulse_file(job))
    # Before the receipt and the log are read, so that a job that ends meanwhile is not missed.
    if pulse and scene.lives(pulse):
        phase = Phase.RUNNING if pulse.key == key else Phase.RUNNING_OTHERWISE
        return Condition(phase, pulse=pulse)
    if is_current(plan, job) and all(path.exists() for path in job.outputs):
        return Condition(Phase.FINISHED)
    return _in_the_queue(job, key, pulse, scene) or _ending(job, key, pulse, scene)


def _in_the_queue(job: Job, key: str, pulse: Pulse | None, scene: Scene) -> Condition | None:
    if not (slurm_id := attempt_at(job, key).slurm_id):
        return None
    entry, began = scene.queue.find(slurm_id), pulse and pulse.slurm_id == slurm_id
    if entry and not entry.has_ended and not entry.has_its_node:
        return Condition(Phase.QUEUED, str(entry))
    if began:
        return None
    if entry and entry.has_its_node:
        return Condition(Phase.QUEUED, f"job {slurm_id}, starting on its node")
    if scene.queue.is_silent and scene.is_working:
        return Condition(Phase.QUEUED, f"job {slurm_id}")
    return None


def _ending(job: Job, key: str, pulse: Pulse | None, scene: Scene) -> Condition:
    """How the job's last try ended, if that try was with this key and is not superseded."""
    log, written = _tail_of_log(job)
    asked = scene.has_asked_for(job, key)
    if log is None or (asked and scene.start and written < scene.start.time):
        return Condition(Phase.IDLE)
    # A job that never began left no pulse, so only the start can say whose its log is.
    if not (pulse.key == key if log and pulse else asked) or FINISHED in log.splitlines():
        return Condition(Phase.IDLE)
    error = re.search(r"^error: .*", log, re.MULTILINE)
    interrupted = error and _INTERRUPTED.search(error[0])
    if error and not interrupted:
        return _failure(job)
    if scene.was_cancelled:
        return Condition(Phase.STOPPED, "cancelled")
    if not log:
        return _failure(job)
    if crash := re.search(r"^Fatal Python error: (.*)", log, re.MULTILINE):
        return Condition(Phase.FAILED, f"crashed ({crash[1]}). See {job.log}.")
    entry = scene.queue.find(pulse.slurm_id) if pulse else None
    # A job that SLURM warns of its limit ends by itself, which SLURM takes for a failure.
    said = _SIGNALS.get(interrupted[1] or "SIGINT") if interrupted else None
    return Condition(Phase.STOPPED, said or _SLURM_ENDS.get(entry.state if entry else "", "killed"))


def _failure(job: Job) -> Condition:
    cause = cause_of(job) or f"See {job.log}."
    return Condition(Phase.FAILED, cause.removeprefix(f"{job}: "))


def _tail_of_log(job: Job) -> tuple[str | None, float]:
    """With the time of its last line."""
    with suppress(OSError), job.log.open("rb") as stream:
        status = os.fstat(stream.fileno())
        stream.seek(max(0, status.st_size - _TAIL_BYTES))
        return stream.read().decode(errors="replace"), status.st_mtime
    return None, 0.0
