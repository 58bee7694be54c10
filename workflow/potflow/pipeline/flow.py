"""The plan, in the terms that Snakemake's rules ask for."""

import atexit
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from snakemake.io import ancient

from potflow import allocation
from potflow.errors import PotflowError
from potflow.files import digest
from potflow.pipeline import closing
from potflow.pipeline.demands import Demands
from potflow.pipeline.layers import checked_config
from potflow.pipeline.layout import RUN, STAGES, STATE, Job
from potflow.pipeline.messages import refusals
from potflow.pipeline.plan import Plan
from potflow.pipeline.planning import make_plan
from potflow.pipeline.prefix import started_for_debugging
from potflow.pipeline.receipts import is_current
from potflow.pipeline.sharing import claim_folder, clear_dead_locks, write_shared
from potflow.pipeline.slurm import nodes
from potflow.pipeline.slurm.grant import Grant
from potflow.pipeline.slurm.standing import refuse_if_jobs_are_left, refuse_if_submitted
from potflow.pipeline.software import Software
from potflow.pipeline.starting import Starter, started_by
from potflow.pipeline.status.marks import Start, mark_start

_LAUNCHER = Path(__file__).with_name("launch.py")
# Written at each start. Snakemake names it as the reason for a rerun.
_MARKER = STATE / "new-settings-or-data"


class Flow:
    """Checks the config and its files on creation. A fault there ends the process."""

    def __init__(self, workflow: Any) -> None:
        self._workflow, self._begun = workflow, False
        self._grant = None if workflow.is_main_process else Grant.received()
        with refusals():
            self.plan, self._plan_file = self._find_plan()
            self.software = Software(workflow, self.plan)
            if workflow.is_main_process:
                clear_dead_locks()
                write_shared(_MARKER, str(time.time()))
                self._default_to_all_cores()
            self._started = _MARKER.stat().st_mtime
        demands = Demands(workflow, self.plan, self._job)
        self.threads, self.resources = demands.threads, demands.resources

    @property
    def targets(self) -> list[str]:
        jobs = [Job("report"), *self.plan.run_jobs("train"), *self.plan.run_jobs("evaluate")]
        return [str(path) for job in jobs for path in (*job.outputs, job.receipt)]

    def inputs(self, stage: str) -> Callable[[Any], list[str]]:
        """The outputs of the jobs that this one needs. Only their receipts' times count.

        Local sources are not listed. Their content is in the key, and their paths must not count.
        """

        def of(wildcards: Any) -> list[str]:
            self._begin()
            job = self._job(stage, wildcards)
            paths = []
            for need in self.plan.needs(job):
                paths += [ancient(str(path)) for path in need.outputs]
                paths.append(str(need.receipt))
            # Snakemake sees a changed key only if it has kept its records and is told to look.
            # A new input makes a stale job rerun in any case.
            stale = job.outputs[0].exists() and not is_current(self.plan, job)
            return [*paths, str(_MARKER) if stale else ancient(str(_MARKER))]

        return of

    def key(self, stage: str) -> Callable[[Any], str]:
        return lambda wildcards: self.plan.key(self._job(stage, wildcards))

    def command(self, wildcards: Any, threads: int) -> str:
        """Snakemake records no param that takes `threads`, so these paths cause no rerun."""
        return shlex.join([*self.software.python(), str(_LAUNCHER), str(self._plan_file)])

    def train_command(self, wildcards: Any, threads: int) -> str:
        """With the run's log level and prefix, which likewise cause no rerun."""
        job = self._job("train", wildcards)
        debug = self.plan.config.runs[wildcards.run].training.debug
        count = self._grant.nodes if self._grant else 1
        start = started_for_debugging(self.software.python(), debug, job.path(RUN))
        words = [*self.software.into_image(wildcards), *start, str(_LAUNCHER), str(self._plan_file)]
        if count > 1:
            with refusals():
                peers = ",".join(nodes.find_peers())
            words = [*nodes.srun(count, threads), *words, f"--peers={peers}"]
        return shlex.join(words)

    def say_results(self) -> None:
        closing.say_results(self.plan)

    def say_failures(self) -> None:
        # At exit, so that the cause comes after Snakemake's own last lines.
        atexit.register(closing.say_failures, self.plan, self._started)

    def _job(self, stage: str, wildcards: Any) -> Job:
        job = Job(stage, tuple(wildcards[name] for name in STAGES[stage].wildcards))
        try:
            self.plan.key(job)
        except KeyError as unknown:
            with refusals():
                raise PotflowError(
                    f"{job.outputs[0]}: the config has no {unknown}. Check the target's name."
                ) from None
        return job

    def _find_plan(self) -> tuple[Plan, Path]:
        if self._grant:
            file = self._grant.plan_file
            return Plan.model_validate_json(file.read_bytes()), file
        files, overrides = (
            self._workflow.overwrite_configfiles,
            self._workflow.config_settings.config,
        )
        plan = make_plan(checked_config(files or (), overrides))
        # A file of its own for each plan, so that a dry run cannot change a running one.
        text = plan.model_dump_json()
        write_shared(file := STATE / f"plan-{digest(text)}.json", text)
        return plan, file

    def _begin(self) -> None:
        # Not on creation: where Snakemake will run jobs is known only once it builds its graph.
        workflow = self._workflow
        if self._begun or not workflow.executor_plugin or workflow.dryrun:
            return
        self._begun = True
        if self._grant:
            for rule in workflow.rules:
                self._grant.apply_to(rule)
        if not workflow.is_main_process:
            return
        with refusals():
            refuse_if_submitted()
            claim_folder()
            # `potflow submit` downloads in this way, and its controller then follows those jobs.
            only_downloads = set(workflow.dag_settings.until) == {"download"}
            if workflow.executor_plugin.name != "slurm" and not only_downloads:
                refuse_if_jobs_are_left()
        mark_start(self._plan_file, workflow.overwrite_configfiles)
        if started_by() is Starter.CONTROLLER and (first := Start.read()):
            self._started = min(self._started, first.time)  # a job may fail between two turns
        # One run that fails must not withhold the results of the others.
        workflow.execution_settings.keep_going = True
        if workflow.executor_plugin.name == "slurm":
            # Only now, as an install that submits nothing may lack the plugin.
            from potflow.pipeline.slurm.executor import executor_for

            workflow.executor_plugin.executor = executor_for(self.plan, self._plan_file)

    def _default_to_all_cores(self) -> None:
        # Not in a default profile, which would also cap the jobs that go to a cluster.
        settings = self._workflow.resource_settings
        if settings.cores is None and settings.nodes is None:
            settings.cores = allocation.cores()
            self._workflow.register_resource("_cores", settings.cores)
