"""The plan, in the terms that Snakemake's rules ask for."""

import atexit
import os
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from snakemake.io import ancient
from snakemake.utils import update_config

from potflow import allocation
from potflow.bundle_files import demo_config
from potflow.config import Config
from potflow.config_file import check_config, read_yaml
from potflow.errors import PotflowError
from potflow.files import digest
from potflow.pipeline import closing
from potflow.pipeline.layout import RUN, STAGES, STATE, Job
from potflow.pipeline.messages import refusals
from potflow.pipeline.planning import make_plan
from potflow.pipeline.prefix import started_for_debugging
from potflow.pipeline.receipts import is_current
from potflow.pipeline.sharing import claim_folder, clear_dead_locks, write_shared
from potflow.pipeline.software import Software

_LAUNCHER = Path(__file__).with_name("launch.py")
# Written at each start. Snakemake names it as the reason for a rerun.
_MARKER = STATE / "new-settings-or-data"
_THREADS_ON_A_CLUSTER = 4


def _checked_config(workflow: Any) -> Config:
    """Read again, as Snakemake's reader lets a repeated key pass, and takes 010 for 8."""
    files = [Path(os.path.relpath(file)) for file in workflow.overwrite_configfiles or ()]
    layers = [*map(read_yaml, files)]
    if overrides := workflow.config_settings.config:
        layers.append(overrides)
    given: dict[str, Any] = {}
    for layer in layers or [demo_config()]:
        update_config(given, layer)
    return check_config(given, " and ".join(map(str, files)) or "the config")


class Flow:
    """Checks the config and its files on creation. A fault there ends the process."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        with refusals():
            self.plan = make_plan(_checked_config(workflow))
            self.software = Software(workflow, self.plan)
            # A file of its own for each plan, so that a dry run cannot change a running one.
            text = self.plan.model_dump_json()
            self._plan_file = STATE / f"plan-{digest(text)}.json"
            write_shared(self._plan_file, text)
            if workflow.is_main_process:
                clear_dead_locks()
                write_shared(_MARKER, str(time.time()))
                self._default_to_all_cores()
            self._started = _MARKER.stat().st_mtime

    @property
    def targets(self) -> list[str]:
        jobs = [Job("report"), *self.plan.run_jobs("train"), *self.plan.run_jobs("evaluate")]
        return [str(path) for job in jobs for path in (*job.outputs, job.receipt)]

    def inputs(self, stage: str) -> Callable[[Any], list[str]]:
        """The outputs of the jobs that this one needs. Only their receipts' times count.

        Local sources are not listed. Their content is in the key, and their paths must not count.
        """

        def of(wildcards: Any) -> list[str]:
            self._claim_folder()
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
        start = started_for_debugging(self.software.python(), debug, job.path(RUN))
        return shlex.join([*start, str(_LAUNCHER), str(self._plan_file)])

    def resources(self, stage: str) -> dict[str, Any]:
        """What each job of the stage asks for."""
        return {"mem_mb": 4000 if stage in ("train", "evaluate") else 2000, "runtime": 1440}

    def all_threads(self, wildcards: Any) -> int:
        cores = self._workflow.resource_settings.cores
        return int(cores) if cores and cores < sys.maxsize else _THREADS_ON_A_CLUSTER

    def run_threads(self, wildcards: Any) -> int:
        run = self.plan.config.runs.get(wildcards.run)
        return (run and run.training.threads) or self.all_threads(wildcards)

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

    def _claim_folder(self) -> None:
        # Not on creation: whether Snakemake will run jobs is known only once it builds its graph.
        workflow = self._workflow
        if workflow.is_main_process and workflow.executor_plugin and not workflow.dryrun:
            with refusals():
                claim_folder()

    def _default_to_all_cores(self) -> None:
        # Not in a default profile, which would also cap the jobs that go to a cluster.
        settings = self._workflow.resource_settings
        if settings.cores is None and settings.nodes is None:
            settings.cores = allocation.cores()
            self._workflow.register_resource("_cores", settings.cores)
