"""How far a training job has come, in words."""

import time
from contextlib import suppress

from potflow.pipeline.layout import RUN, Job
from potflow.pipeline.plan import Plan
from potflow.pipeline.status.marks import bulletin_file
from potflow.pipeline.status.pulse import Pulse
from potflow.pipeline.status.wording import duration, errors
from potflow.training.bulletin import Bulletin
from potflow.training.checkpoints import newest_step

# Longer than compiling or validating usually takes.
_STALLED_SECONDS = 600


def progress_of(job: Job, plan: Plan, pulse: Pulse) -> str:
    path = bulletin_file(job, pulse.key)
    bulletin = Bulletin.read(path)
    if not bulletin or bulletin.author != pulse.name:
        return "starting"
    parts = [f"step {bulletin.step:,} of {bulletin.steps:,}"]
    quiet = 0.0
    with suppress(OSError):
        quiet = time.time() - path.stat().st_mtime
    if bulletin.step >= bulletin.steps:
        parts.append("finishing")
    elif bulletin.step == bulletin.start:
        parts.append("compiling" + f" for {duration(quiet)}" * (quiet > _STALLED_SECONDS))
    elif quiet > _STALLED_SECONDS:
        parts.append(f"no news for {duration(quiet)}")
    elif bulletin.seconds_per_step:
        training = plan.config.runs[job.values[0]].training
        bound = "up to" if training.patience or training.window_median else "about"
        left = (bulletin.steps - bulletin.step) * bulletin.seconds_per_step
        parts.append(f"{bound} {duration(left)} left")
    validation = errors("validation", bulletin.validation)
    return "; ".join(filter(None, [", ".join(parts), validation]))


def saved_progress(job: Job, plan: Plan) -> str | None:
    """The step that the job would go on from. The disk is asked, as checkpoints can be deleted."""
    if job.stage != "train" or not (bulletin := Bulletin.read(bulletin_file(job, plan.key(job)))):
        return None
    step = newest_step(job.path(RUN) / "checkpoints" / bulletin.checkpoints)
    return f"step {step:,} of {bulletin.steps:,} is saved" if step else None
