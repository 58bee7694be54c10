"""Snakemake's SLURM executor, taught what `retries` cannot do.

It fits each request to the cluster, takes over the jobs of a Snakemake that was killed, and decides
for each failure whether to submit again. Inside Snakemake, so that no run waits for another's end.
"""

import atexit
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake_executor_plugin_slurm import Executor
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from potflow.errors import PotflowError
from potflow.pipeline.layout import STAGES, Job
from potflow.pipeline.messages import refusals
from potflow.pipeline.plan import Plan
from potflow.pipeline.slurm import attempts, commands
from potflow.pipeline.slurm.grant import Grant
from potflow.pipeline.slurm.partitions import limits_of
from potflow.pipeline.slurm.request import request
from potflow.pipeline.slurm.standing import CANCELLED
from potflow.pipeline.slurm.watch import Watch

# The plugin waits ever longer between its checks, up to 3 minutes. This many times the first wait.
_LONGEST_WAIT = 4
_ONE_BY_ONE = "potflow sizes and resubmits each job by itself. Leave it out."


def executor_for(plan: Plan, plan_file: Path) -> type:
    """Snakemake takes a class, and makes the executor itself."""
    return type("SlurmExecutor", (_Executor,), {"_plan": plan, "_plan_file": plan_file})


class _Executor(Executor):
    _plan: Plan
    _plan_file: Path
    next_seconds_between_status_checks: int

    def __init__(self, workflow: Any, logger: Any) -> None:
        with refusals():
            if workflow.executor_settings.array_jobs:
                raise PotflowError(f"--slurm-array-jobs: {_ONE_BY_ONE}")
            self._watch = Watch(self._plan, workflow.execution_settings.retries)
            limits_of(None)
        super().__init__(workflow, logger)
        # The plugin names jobs by this, and asks SLURM about them by their name.
        prefix = workflow.executor_settings.jobname_prefix
        self.run_uuid = f"{prefix}_{commands.job_name()}" if prefix else commands.job_name()
        atexit.register(self._watch.say_failures)

    def run_jobs(self, jobs: list[Any]) -> None:
        settings, new = self.workflow.executor_settings, []
        self._watch.pause_if_refused(settings.init_seconds_before_status_checks)
        for job in jobs:
            if job.is_group():
                with refusals():
                    raise PotflowError(f"--groups: {_ONE_BY_ONE}")
            attempt = self._watch.begin(_own(job))
            job._resources = type(job.resources)(fromdict=self._request(job, attempt))
            if attempt.slurm_id:
                folder = self.slurm_logdir / f"rule_{job.name}" / "_".join(job.wildcards)
                log = {"slurm_logfile": folder / f"{attempt.slurm_id}.log"}
                self.report_job_submission(SubmittedJobInfo(job, attempt.slurm_id, log))
            elif CANCELLED.exists():
                self.report_job_error(SubmittedJobInfo(job))
            else:
                new.append(job)
        super().run_jobs(new)

    def _request(self, job: Any, attempt: attempts.Attempt) -> dict[str, Any]:
        run = self._plan.config.runs.get(job.wildcards.get("run", ""))
        given = dict(job.resources.items())
        return request(given, job.name, run.training if run else None, attempt, limits_of)

    def get_job_exec_prefix(self, job: Any) -> str:
        asked = job.resources
        return Grant(self._plan_file, job.threads, asked.get("gpu", 0), asked.nodes).as_command()

    def get_account_arg(self, job: Any) -> Any:
        # The plugin would guess from past jobs, where SLURM knows the user's default.
        return super().get_account_arg(job) if job.resources.get("slurm_account") else iter([""])

    def report_job_submission(self, job_info: Any, register_job: bool = True) -> None:
        self._watch.submitted(_own(job_info.job), job_info.external_jobid)
        super().report_job_submission(job_info, register_job)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        """The plugin waits for ever for a job that pre-emption ended, or that SLURM forgot."""
        waiting = [info async for info in super().check_active_jobs(active_jobs)]
        longest = _LONGEST_WAIT * self.workflow.executor_settings.init_seconds_before_status_checks
        pause = min(self.next_seconds_between_status_checks, longest)
        self.next_seconds_between_status_checks = pause
        states = None
        with suppress(PotflowError):  # a busy SLURM answers the next time
            states = {job.id: job.state for job in commands.known_jobs()} if waiting else None
        for info in waiting:
            # Snakemake checks the outputs of a success, so a forgotten job may count as one.
            state = "RUNNING" if states is None else states.get(info.external_jobid, "COMPLETED")
            if state not in commands.ENDED or _is_elsewhere(info.job):
                yield info
            elif state == "COMPLETED":
                self.report_job_success(info)
            else:
                self.report_job_error(info, f"SLURM job {info.external_jobid} is {state}. ")

    def print_job_error(self, job_info: Any, msg: str | None = None, **details: Any) -> None:
        """A time limit is no error, if the job goes on."""
        if not self._watch.goes_again(_own(job_info.job), msg or ""):
            super().print_job_error(job_info, msg, **details)

    def handle_job_error(self, job: Any) -> None:
        super().handle_job_error(job)
        # The scheduler reads this next, and for this job alone.
        job.rule.restart_times = job.attempt if self._watch.goes_again(_own(job)) else 0

    def handle_job_success(self, job: Any) -> None:
        super().handle_job_success(job)
        self._watch.finished(_own(job))

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        # Snakemake's own list is empty while it asks about the jobs on it.
        ids = self._watch.slurm_ids()
        super().cancel_jobs([SubmittedJobInfo(None, slurm_id) for slurm_id in ids])


def _own(job: Any) -> Job:
    return Job(job.name, tuple(job.wildcards[name] for name in STAGES[job.name].wildcards))


def _is_elsewhere(job: Any) -> bool:
    return any(job.resources.get(name) for name in ("cluster", "clusters", "slurm_cluster"))
