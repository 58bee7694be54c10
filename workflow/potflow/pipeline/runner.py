"""Runs one job: its log, its lock, its warnings and errors, and its receipt."""

import argparse
import faulthandler
import logging
import os
import resource
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

from potflow.errors import PotflowError, warn
from potflow.files import write_json
from potflow.pipeline.failures import FINISHED
from potflow.pipeline.layout import STAGES, STATE, Job
from potflow.pipeline.messages import collected, describe_failure, say
from potflow.pipeline.plan import Plan
from potflow.pipeline.receipts import is_current
from potflow.pipeline.sharing import taken_over
from potflow.pipeline.status.marks import mark_job
from potflow.training.cluster import find_cluster, set_cluster

# Imported only when needed, as TensorFlow takes seconds to load.
_MODULES = {"train": "runs", "evaluate": "runs", "report": "report"}

_log = logging.getLogger("potflow")


def main() -> int:
    parser = argparse.ArgumentParser(description="Run one job. Only the workflow calls this.")
    parser.add_argument("plan", type=Path)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("values", nargs="*")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--peers", help="host:port of each task that srun starts, with commas")
    given = parser.parse_args()
    job = Job(given.stage, tuple(given.values))
    if given.peers:
        set_cluster(given.peers.split(","), int(os.environ["SLURM_PROCID"]))
    try:
        # Of the processes that train together, only the chief has a log, a lock and a receipt.
        is_chief = job.stage != "train" or find_cluster().is_chief
        if is_chief:
            mark_job(job, given.plan)
            _log_to(given.log)
            # Snakemake leaves an empty log for a job that never began.
            _log.info(f"{job}: started")
        plan = Plan.model_validate_json(given.plan.read_bytes())
        (run_job if is_chief else _run_stage)(plan, job, given.threads)
    except KeyboardInterrupt as interruption:
        failure = f"error: {job}: {str(interruption) or 'interrupted. Run again to go on.'}"
    except MemoryError:
        failure = f"error: {job}: out of memory. Give it more, or lower `batch_size`."
    except (PotflowError, OSError) as error:
        failure = describe_failure(error)
    except Exception as error:
        _log.info(traceback.format_exc())
        cause = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
        failure = f"error: {job}: unexpected {cause}. The traceback is in {given.log}."
    else:
        _log.info(FINISHED)
        return 0
    _log.info(failure)
    say(failure)
    return 1


def run_job(plan: Plan, job: Job, threads: int) -> None:
    start = time.perf_counter()
    # A job can outlive a killed Snakemake, and meet its own successor.
    lock = STATE.joinpath("jobs", job.stage, *job.values)
    with taken_over(lock, held_by=f"an earlier `{job}` job"):
        for need in plan.needs(job):
            if not is_current(plan, need):
                raise PotflowError(
                    f"{need.receipt}: `{need}` last ran with other data or settings. "
                    "Run again, and leave the config as it is until the workflow ends."
                )
        with collected(say) as told:
            _warn_if_alone(plan, job)
            outcome = _run_stage(plan, job, threads)
        receipt = {
            "key": plan.key(job),
            "seconds": time.perf_counter() - start,
            "peak_memory_mb": _peak_memory_mb(),
            "warnings": told.warnings,
            "notes": told.notes,
            "outcome": outcome,
        }
        write_json(job.receipt, receipt)


def _warn_if_alone(plan: Plan, job: Job) -> None:
    nodes = plan.config.runs[job.values[0]].training.nodes if job.stage == "train" else 1
    if nodes > 1 and find_cluster().size == 1:
        warn(
            f"runs.{job.values[0]}: `nodes: {nodes}` needs a SLURM profile, so one process trains."
        )


def _run_stage(plan: Plan, job: Job, threads: int) -> Any:
    module = import_module(f"potflow.pipeline.stages.{_MODULES.get(job.stage, 'data')}")
    return getattr(module, job.stage)(plan, job, threads)


def _log_to(path: Path) -> None:
    """Send what libraries write to descriptor 2 to the log. `sys.stderr` stays the terminal."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sys.stderr = os.fdopen(os.dup(2), "w", errors="backslashreplace")
    os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o666), 2)
    stream = os.fdopen(2, "w", encoding="utf-8", errors="backslashreplace", closefd=False)
    logging.basicConfig(stream=stream, format="%(message)s")
    logging.captureWarnings(True)
    # On a full disk, each line would otherwise bring a traceback to the terminal.
    logging.raiseExceptions = False
    _log.addHandler(logging.StreamHandler(stream))
    _log.setLevel(logging.INFO)
    _log.propagate = False
    faulthandler.enable(2)


def _peak_memory_mb() -> int:
    """Of the job's own process, without its workers."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))
