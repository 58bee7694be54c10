"""The threads and resources of each rule, as functions that Snakemake calls for each job."""

import sys
from collections.abc import Callable
from typing import Any

from potflow.config import Training
from potflow.pipeline import sizing
from potflow.pipeline.layout import Job
from potflow.pipeline.plan import Plan

_THREADS_ON_A_CLUSTER = 4
_WITH_A_DEVICE = ("train", "evaluate")


class Demands:
    """`job_of` makes a job from a stage and Snakemake's wildcards."""

    def __init__(self, workflow: Any, plan: Plan, job_of: Callable[[str, Any], Job]) -> None:
        self._workflow, self._plan, self._job_of = workflow, plan, job_of

    def threads(self, stage: str) -> Callable[[Any], int]:
        def of(wildcards: Any) -> int:
            job, cores = self._job_of(stage, wildcards), self._workflow.resource_settings.cores
            offered = int(cores) if cores and cores < sys.maxsize else _THREADS_ON_A_CLUSTER
            if stage == "train" and not self._training(job).trains:
                return 1
            if stage in _WITH_A_DEVICE:
                return self._training(job).threads or offered
            return sizing.useful_cores(self._plan, job) if self._on_a_cluster else offered

        return of

    def resources(self, stage: str) -> dict[str, Callable[..., int | None]]:
        def mem_mb(wildcards: Any, threads: int) -> int:
            on_gpu = stage in _WITH_A_DEVICE and bool(gpu(wildcards))
            return sizing.memory_mb(self._plan, self._job_of(stage, wildcards), threads, on_gpu)

        def runtime(wildcards: Any, threads: int) -> int:
            return sizing.minutes(self._plan, self._job_of(stage, wildcards), threads)

        def gpu(wildcards: Any) -> int | None:
            """Every rule states it, as a default in the profile would otherwise hold for all."""
            return self._gpus(self._job_of(stage, wildcards)) if stage in _WITH_A_DEVICE else None

        return {"mem_mb": mem_mb, "runtime": runtime, "gpu": gpu}

    def _gpus(self, job: Job) -> int | None:
        """On each node."""
        training, in_profile = self._training(job), self._gpus_in_profile(job.stage)
        idle = job.stage == "train" and not training.trains
        if idle or training.device == "cpu" or not (in_profile or training.device == "gpu"):
            return None
        return (training.devices or in_profile or 1) if job.stage == "train" else 1

    def _gpus_in_profile(self, stage: str) -> int:
        settings = self._workflow.resource_settings
        for given in (settings.overwrite_resources.get(stage), settings.default_resources):
            if given and "gpu" in given and isinstance(given["gpu"].raw, int):
                return int(given["gpu"].raw)
        return 0

    def _training(self, job: Job) -> Training:
        return self._plan.config.runs[job.values[0]].training

    @property
    def _on_a_cluster(self) -> bool:
        workflow = self._workflow
        # A dry run hides the executor, but only a cluster's needs `--jobs`.
        return bool(workflow.non_local_exec or (workflow.dryrun and workflow.nodes))
