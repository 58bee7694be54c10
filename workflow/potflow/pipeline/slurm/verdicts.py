"""Whether a job that ended unfinished is submitted again, and with what."""

import re
from typing import NamedTuple

from potflow.pipeline.runner import FINISHED
from potflow.pipeline.slurm.attempts import Attempt

_NO_MEMORY = re.compile(r"out of memory|lack of memory")
# Not the job's own fault: a signal, or a peer on another node.
_FROM_OUTSIDE = re.compile(r"stopped by |worker \d+ of ")
_CAUSES = {
    "TIMEOUT": "hit its time limit",
    "PREEMPTED": "was pre-empted",
    "CANCELLED": "was cancelled",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "lost its node",
    "DEADLINE": "missed its deadline",
}


class Ending(NamedTuple):
    """`state` is SLURM's, if it still knows. `log` is empty if the job never began."""

    state: str | None
    log: str
    steps: dict[str, int]


class Verdict(NamedTuple):
    """`remedy` is for when there is no other attempt, and is empty if the log has a better one."""

    again: bool
    attempt: Attempt
    cause: str
    remedy: str


def judge(attempt: Attempt, ending: Ending, retries: int, unbounded: bool) -> Verdict:
    """With `unbounded`, an attempt whose checkpoint advanced uses up none of the `retries`."""
    step = max((n for name, n in ending.steps.items() if n > attempt.steps.get(name, 0)), default=0)
    following = attempt.model_copy(update={"slurm_id": None})
    found = re.search(r"^error: .*", ending.log, re.MULTILINE)
    error = found[0] if found else ""
    # The kernel's killer leaves a log that just stops, and not every SLURM reports it.
    silenced = ending.log and not error and FINISHED not in ending.log.splitlines()
    worth_it, remedy = True, "Run again to go on."
    if ending.state == "TIMEOUT" or "stopped by SIGURG" in error:
        cause = _CAUSES["TIMEOUT"]
        remedy = f"Run again, or give `{attempt.stage}` a longer `runtime` or another partition."
        following.time_factor *= 1 if step else 2
    elif ending.state in _CAUSES:
        cause, worth_it = _CAUSES[ending.state], ending.state not in ("CANCELLED", "DEADLINE")
    elif ending.state == "OUT_OF_MEMORY" or _NO_MEMORY.search(error) or silenced:
        known = ending.state == "OUT_OF_MEMORY" or error
        cause = "ran out of memory" if known else "was killed, most likely for its memory"
        remedy = f"Run again, or give `{attempt.stage}` a larger `mem_mb` or another partition."
        following.memory_factor *= 2
    elif error:
        cause, remedy, worth_it = "failed", "", bool(_FROM_OUTSIDE.search(error))
    else:
        cause = "failed outside potflow"
        remedy = "Look for the cause in its log under .snakemake/slurm_logs."
    if step:
        cause += f" with step {step} saved"
    if step and unbounded:
        following.retries_used = 0
        return Verdict(True, following, cause, remedy)
    following.retries_used += 1
    again = bool(step or worth_it) and attempt.retries_used < retries
    return Verdict(again, following, cause, remedy)
