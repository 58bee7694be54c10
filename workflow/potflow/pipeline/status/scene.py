"""What goes on in the working directory: the last start, and whether its workflow still runs."""

from contextlib import suppress
from functools import cached_property

from potflow.pipeline.layout import Job
from potflow.pipeline.plan import Plan
from potflow.pipeline.slurm.standing import CANCELLED, ORDER
from potflow.pipeline.status.marks import WORKFLOW_PULSE, Start
from potflow.pipeline.status.pulse import Pulse
from potflow.pipeline.status.squeue import Entry, Queue


class Scene:
    """`plan` is the one that was started. `controller` is set while submitted work goes on."""

    def __init__(self) -> None:
        self.queue, self.start = Queue(), Start.read()
        self.plan: Plan | None = None
        if self.start:
            with suppress(OSError, ValueError):  # deleted, or of another version of potflow
                self.plan = Plan.model_validate_json(self.start.plan_file.read_bytes())
        pulse = Pulse.read(WORKFLOW_PULSE)
        self.snakemake = pulse if pulse and self.lives(pulse) else None
        submitted = ORDER.exists()
        self.controller: Entry | None = self.queue.controller() if submitted else None
        # Between two controllers' turns there is no Snakemake, and only SLURM knows of the next.
        self.may_be_submitted = submitted and self.queue.is_silent

    @property
    def is_working(self) -> bool:
        return bool(self.snakemake or self.controller or self.may_be_submitted)

    @cached_property
    def was_cancelled(self) -> bool:
        with suppress(OSError):
            return CANCELLED.stat().st_mtime >= (self.start.time if self.start else 0)
        return False

    def lives(self, pulse: Pulse) -> bool:
        if (known := pulse.is_alive()) is not None:
            return known
        entry = self.queue.find(pulse.slurm_id)
        # SLURM lists a job for longer after its end than a pulse stays recent.
        if entry and (entry.is_ours or not entry.has_its_node):
            return entry.has_its_node
        return pulse.is_recent

    def has_asked_for(self, job: Job, key: str) -> bool:
        """Whether the last start had this job, with these data and settings."""
        return bool(self.plan and job in self._jobs and self.plan.key(job) == key)

    @cached_property
    def _jobs(self) -> set[Job]:
        report = Job("report")
        return {*self.plan.history_of(report), report} if self.plan else set()
