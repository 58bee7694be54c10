"""SLURM's own commands, and the names by which a project's jobs are found again."""

import os
import re
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from potflow.errors import PotflowError
from potflow.files import digest
from potflow.pipeline.starting import Starter, started_by

ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
_PATIENCE_SECONDS = 120
# Longer than the time that clusters leave a job between SIGTERM and SIGKILL.
_LEAVING_SECONDS = 600
RETRY_SECONDS = 30
_CONTROLLER_TRIES = 60
_BUSY = re.compile(r"timed out|Unable to contact|temporarily|gave no answer")
_AT_SUBMIT_LIMIT = re.compile(r"MaxSubmit|GrpSubmit|job submit limit")


class Queued(NamedTuple):
    id: str
    state: str
    is_controller: bool


def job_name() -> str:
    """Of every job that works in this folder."""
    return f"potflow-{digest(str(Path.cwd().resolve()))[:8]}"


def controller_name() -> str:
    return f"{job_name()}-controller"


def ask(*command: str, remedy: str = "Check with `sinfo` that SLURM is up, and try again.") -> str:
    """A controller waits for a busy SLURM, as nobody is there to start it again."""
    # A submission that got no answer may have arrived all the same.
    patient = started_by() is Starter.CONTROLLER and command[0] != "sbatch"
    for _ in range(_CONTROLLER_TRIES if patient else 0):
        try:
            return _ask_once(command, remedy)
        except PotflowError as error:
            if not _BUSY.search(str(error)):
                raise
        time.sleep(RETRY_SECONDS)
    return _ask_once(command, remedy)


def is_submit_limit(refusal: str) -> bool:
    return bool(_AT_SUBMIT_LIMIT.search(refusal))


def _ask_once(command: tuple[str, ...], remedy: str) -> str:
    # A user's own defaults for these commands would hide jobs and partitions.
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SINFO_"))}
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_PATIENCE_SECONDS, env=plain
        )
    except FileNotFoundError:
        raise PotflowError(
            f"`{command[0]}` is not on PATH. Run this on a login node of a SLURM cluster, or use "
            "`potflow run` without a SLURM profile."
        ) from None
    except subprocess.TimeoutExpired:
        raise PotflowError(f"`{command[0]}` gave no answer. {remedy}") from None
    if done.returncode:
        raise PotflowError(f"`{command[0]}` failed: {' '.join(done.stderr.split())}. {remedy}")
    return done.stdout


def known_jobs() -> list[Queued]:
    """This folder's jobs, with those that ended in the last few minutes."""
    listing = "--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%j"
    text = ask("squeue", f"--user={os.getuid()}", *listing)
    rows = (line.strip().split("|", 2) for line in text.splitlines() if line.count("|") >= 2)
    # By its end, as a profile may give names a prefix.
    ours, controller = job_name(), controller_name()
    return [
        Queued(number, state, name == controller)
        for number, state, name in rows
        if name.endswith(ours) or name == controller
    ]


def live_jobs() -> list[Queued]:
    return [job for job in known_jobs() if job.state not in ENDED]


def cancel_and_wait(ids: Iterable[str]) -> None:
    """Returns once they have left their nodes, and so write nothing more."""
    if not (left := set(ids)):
        return
    ask("scancel", "--quiet", *sorted(left))
    deadline, pause = time.monotonic() + _LEAVING_SECONDS, 0.5
    while left := left & {job.id for job in live_jobs()}:
        if time.monotonic() > deadline:
            raise PotflowError(
                f"SLURM job {', '.join(sorted(left))}: cancelled, but still there. Its node may "
                "hang. Try again once `squeue --me` no longer lists it."
            )
        time.sleep(pause := min(1.5 * pause, 10))
