"""The lines that the command prints."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from potflow.pipeline.layout import REPORT, Job
from potflow.pipeline.status.jobs import Phase
from potflow.pipeline.status.runs import Standing, State, Survey

_COLOURS: dict[State, str | None] = {
    "done": "green",
    "evaluating": "cyan",
    "training": "cyan",
    "waiting": None,
    "stopped": "yellow",
    "outdated": "yellow",
    "failed": "red",
}


def lines(survey: Survey, config: Path | None) -> Iterator[str]:
    standings = {job: survey.standing(job) for job in survey.plan.run_jobs("train")}
    yield _heading(survey, config)
    yield ""
    yield from _rows(standings)
    yield ""
    counts = Counter(standing.state for standing in standings.values())
    tally = ", ".join(f"{counts[state]} {state}" for state in _COLOURS if counts[state])
    yield f"{tally or 'No runs'}.{_report(survey)}"


def _heading(survey: Survey, config: Path | None) -> str:
    scene = survey.scene
    started = " and ".join(scene.start.configs) if scene.start else ""
    title = str(config or started or "the workflow")
    jobs = survey.plan.run_jobs("evaluate")
    if scene.is_working and not all(scene.has_asked_for(j, survey.plan.key(j)) for j in jobs):
        return f"{title}: a workflow with other data or settings is running. See `potflow status`."
    if scene.controller:
        return f"{title}: submitted to SLURM (controller {scene.controller})"
    if scene.snakemake:
        return f"{title}: running as process {scene.snakemake.pid} on {scene.snakemake.host}"
    if scene.may_be_submitted:
        return f"{title}: submitted to SLURM"
    return f"{title}: the workflow is not running"


def _rows(standings: dict[Job, Standing]) -> Iterator[str]:
    names, seeds = zip(("run", "seed"), *(job.values for job in standings), strict=True)
    wide = [max(map(len, column)) for column in (names, seeds, _COLOURS)]
    yield f"{'run':<{wide[0]}}  {'seed':>{wide[1]}}  state"
    for (_, (name, seed)), (state, detail) in standings.items():
        shown = click.style(f"{state:<{wide[2]}}", fg=_COLOURS[state])
        yield f"{name:<{wide[0]}}  {seed:>{wide[1]}}  {shown}  {_one_line(detail)}"


def _report(survey: Survey) -> str:
    phase, why, _ = survey.condition(Job("report"))
    return {
        Phase.FINISHED: f" The report is {REPORT}",
        Phase.RUNNING: " The report is being written.",
        Phase.STOPPED: f" The report's job was {why}.",
        Phase.FAILED: f" The report failed: {_one_line(why)}",
    }.get(phase, "")


def _one_line(text: str) -> str:
    """A cause can quote the user's files, whose control characters would act on the terminal."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
