"""The last stage, which gathers every run."""

from typing import Any

import pandas as pd

from potflow.files import read_arrays, read_json
from potflow.pipeline import layout
from potflow.pipeline.layout import Job
from potflow.pipeline.plan import Plan
from potflow.pipeline.provenance import write_resolved_config
from potflow.pipeline.receipts import outcome_of, told_by
from potflow.results.report import DatasetResult, RunResult, write_report, write_summary


def report(plan: Plan, job: Job, threads: int) -> dict[str, Any]:
    runs = [_run_result(plan, evaluation) for evaluation in plan.run_jobs("evaluate")]
    datasets = [_dataset_result(plan, name) for name in plan.collections]
    warnings = plan.warnings + told_by(plan.history_of(job), "warnings")
    write_resolved_config(job.path(layout.CONFIG), plan, (run.provenance for run in runs))
    write_summary(job.path(layout.SUMMARY), runs)
    write_report(job.path(layout.REPORT), runs, datasets, warnings)
    return {}


def _run_result(plan: Plan, job: Job) -> RunResult:
    name, seed = job.values
    parity: dict[str, dict[str, Any]] = {}
    for key, points in read_arrays(job.path(layout.PARITY)).items():
        label, _, part = key.partition(":")
        if len(points) and label != "atoms":
            parity.setdefault(label, {})[part] = points
    return RunResult(
        name=name,
        seed=int(seed),
        dataset=plan.config.runs[name].dataset,
        metrics=read_json(job.path(layout.METRICS)),
        provenance=read_json(job.path(layout.PROVENANCE)),
        history=pd.read_csv(job.path(layout.HISTORY)),
        parity=parity,
        breakdown=read_json(job.path(layout.BREAKDOWN)),
    )


def _dataset_result(plan: Plan, name: str) -> DatasetResult:
    return DatasetResult(
        name=name,
        collections={c: outcome_of(Job("decode", (name, c))) for c in plan.collections[name]},
        split=outcome_of(Job("split", (name,))),
        dress=read_json(Job("dress", (name,)).path(layout.DRESS)),
    )
