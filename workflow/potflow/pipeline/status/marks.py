"""What the workflow and its jobs leave for `potflow status`, and where."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from potflow.pipeline.layout import STATE, Job
from potflow.pipeline.plan import Plan
from potflow.pipeline.sharing import write_shared
from potflow.pipeline.starting import Starter, started_by
from potflow.pipeline.status.pulse import Pulse
from potflow.training.bulletin import post_to

_FOLDER = STATE / "status"
START = _FOLDER / "start.json"
WORKFLOW_PULSE = _FOLDER / "pulse.json"


class Start(BaseModel):
    """The last real start. `time` is by the file system's clock, which dates the logs too."""

    plan_file: Path
    configs: list[str]
    time: float = Field(default=0.0, exclude=True)

    @classmethod
    def read(cls) -> Self | None:
        with suppress(OSError, ValueError), START.open("rb") as stream:
            start = cls.model_validate_json(stream.read())
            start.time = os.fstat(stream.fileno()).st_mtime
            return start
        return None


def pulse_file(job: Job) -> Path:
    return _FOLDER.joinpath(job.stage, *job.values, "pulse.json")


def bulletin_file(job: Job, key: str) -> Path:
    """One for each key, as other settings have checkpoints of their own."""
    return pulse_file(job).with_name(f"progress-{key}.json")


def mark_start(plan_file: Path, configs: Sequence[Path] | None) -> None:
    """For the Snakemake that has claimed the folder, and will run jobs."""
    Pulse.own(plan_file.name).keep(WORKFLOW_PULSE)
    # A controller goes on with what `potflow submit` started, so the failures so far still count.
    last = Start.read()
    if started_by() is Starter.CONTROLLER and last and last.plan_file == plan_file:
        return
    start = Start(plan_file=plan_file, configs=[os.path.relpath(path) for path in configs or ()])
    with suppress(OSError):
        # First, so that a full disk cannot leave the last start to pass for this one.
        START.unlink(missing_ok=True)
        write_shared(START, start.model_dump_json())


def mark_job(job: Job, plan_file: Path) -> None:
    """Before the job opens its log, as an unfinished log with no pulse is that of a killed job."""
    # The job meets the same fault next, and has a log for it by then.
    with suppress(OSError, ValueError, KeyError):
        pulse = Pulse.own(Plan.model_validate_json(plan_file.read_bytes()).key(job))
        pulse.keep(pulse_file(job))
        post_to(bulletin_file(job, pulse.key), pulse.name)
