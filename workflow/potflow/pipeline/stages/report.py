"""The last stage, which gathers every run."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from potflow.files import damaged, open_result, read_arrays, read_json
from potflow.pipeline import layout
from potflow.pipeline.failures import cause_of
from potflow.pipeline.layout import Job
from potflow.pipeline.plan import Plan
from potflow.pipeline.provenance import write_resolved_config
from potflow.pipeline.receipts import is_current, outcome_of, told_by
from potflow.results.report.page import write_report
from potflow.results.study import DatasetResult, Missing, Points, RunResult
from potflow.results.summary import write_summary

_REPORT = Job("report")


def report(plan: Plan, job: Job, threads: int) -> dict[str, Any]:
    write_pages(plan)
    return {}


def write_pages(plan: Plan) -> None:
    """report.html, summary.csv and config.yaml, from the jobs that are current."""
    current = [job for job in plan.history_of(_REPORT) if is_current(plan, job)]
    done, results, datasets, missing = set(current), [], [], []
    for name in plan.collections:
        if dataset := _dataset_result(plan, name, done):
            datasets.append(dataset)
        if (last := Job("dress", (name,))) not in done:
            missing.append(Missing(f"dataset {name}", None, _cause(plan, last, done)))
    for job in plan.run_jobs("evaluate"):
        if job in done and all(path.exists() for path in [*job.outputs, job.path(layout.HISTORY)]):
            results.append(_run_result(plan, job))
        else:
            missing.append(Missing(job.values[0], int(job.values[1]), _cause(plan, job, done)))
    warnings = plan.warnings + told_by(current, "warnings")
    write_summary(_REPORT.path(layout.SUMMARY), results)
    write_report(_REPORT.path(layout.REPORT), results, datasets, warnings, missing)
    write_resolved_config(_REPORT.path(layout.CONFIG), plan, (own.provenance for own in results))


def _cause(plan: Plan, job: Job, done: set[Job]) -> str | None:
    """Of the first failure on the way to this job."""
    # A job that still waits for another has not run, whatever an old log of it says.
    ready = (own for own in [*plan.history_of(job), job] if done.issuperset(plan.needs(own)))
    return next(filter(None, (cause_of(own) for own in ready if own not in done)), None)


def _run_result(plan: Plan, job: Job) -> RunResult:
    name, seed = job.values
    run = plan.config.runs[name]
    return RunResult(
        name=name,
        seed=int(seed),
        dataset=run.dataset,
        metrics=read_json(job.path(layout.METRICS)),
        provenance=read_json(job.path(layout.PROVENANCE)),
        history=_history(job.path(layout.HISTORY)),
        read_points=partial(_points, job.path(layout.PARITY)),
        breakdown=read_json(job.path(layout.BREAKDOWN)),
        sweep=run.swept.run if run.swept else None,
        swept=dict(run.swept.values) if run.swept else {},
        started_from=_start(plan, job),
    )


def _start(plan: Plan, job: Job) -> str | None:
    if earlier := plan.earlier_training(job):
        return "run {}, seed {}".format(*earlier.values)
    start = plan.config.runs[job.values[0]].start_from
    return f"the model in {start.model}" if start else None


def _history(path: Path) -> pd.DataFrame:
    with open_result(path) as stream:
        try:
            return pd.read_csv(stream)
        except ValueError as error:
            raise damaged(path, error) from None


def _points(path: Path) -> Points:
    points: Points = {}
    for key, own in read_arrays(path).items():
        label, _, part = key.partition(":")
        if len(own):
            points.setdefault(label, {})[part] = own
    return points


def _dataset_result(plan: Plan, name: str, done: set[Job]) -> DatasetResult | None:
    decoded = [job for c in plan.collections[name] if (job := Job("decode", (name, c))) in done]
    if not decoded:
        return None
    split, dress = Job("split", (name,)), Job("dress", (name,))
    return DatasetResult(
        name=name,
        collections={job.values[1]: outcome_of(job) for job in decoded},
        split=outcome_of(split) if split in done else None,
        dress=read_json(dress.path(layout.DRESS)) if dress in done else None,
    )
