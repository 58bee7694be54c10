"""The last lines on the terminal, which jobs on a cluster cannot write themselves."""

from potflow.errors import PotflowError
from potflow.files import read_json
from potflow.pipeline import layout
from potflow.pipeline.failures import cause_of
from potflow.pipeline.layout import Job
from potflow.pipeline.messages import say, say_warning
from potflow.pipeline.plan import Plan
from potflow.pipeline.receipts import is_current, told_by
from potflow.units import KCAL_PER_MOL

_REPORT = Job("report")


def say_results(plan: Plan) -> None:
    _say_warnings(plan)
    _say_errors(plan)
    if is_current(plan, _REPORT):
        say(f"The report is {layout.REPORT}")


def _say_errors(plan: Plan) -> bool:
    """Those of each finished run on its data. Returns whether there is such a run."""
    jobs = plan.run_jobs("evaluate")
    finished = [job for job in jobs if is_current(plan, job) and job.path(layout.METRICS).exists()]
    for job in finished:
        parts = read_json(job.path(layout.METRICS))
        for label in ("energy", "forces", "stress"):
            errors = [
                f"{part} {_worded(label, error)}"
                for part, metrics in parts.items()
                if (error := metrics.get(f"{label}_mae")) is not None
            ]
            if errors:
                say(f"{job.values[0]}, seed {job.values[1]}: {label} MAE on {', '.join(errors)}")
    return bool(finished)


def say_failures(plan: Plan, since: float) -> None:
    """Give the cause of each failure in a log that was written at or after the time `since`."""
    _say_warnings(plan)
    jobs = [*plan.history_of(_REPORT), _REPORT]
    started = [job for job in jobs if job.log.exists() and job.log.stat().st_mtime >= since]
    # A report that has failed in its own job would fail here too, and hide its cause.
    is_due = _REPORT not in started and not is_current(plan, _REPORT)
    if _say_errors(plan) and is_due and _report_the_rest(plan):
        say(f"The report on the runs that finished is {layout.REPORT}")
    elif _REPORT.path(layout.REPORT).exists() and not is_current(plan, _REPORT):
        say_warning(f"{layout.REPORT} and {layout.SUMMARY} are of earlier settings or data.")
    # One fault, such as a size that is too large, can fail many jobs in the same words.
    for cause in dict.fromkeys(filter(None, map(cause_of, started))):
        say(f"error: {cause}")


def _report_the_rest(plan: Plan) -> bool:
    """Snakemake runs no job whose input has failed, so this process writes the pages."""
    try:
        # Where jobs have environments of their own, this one may lack the packages.
        from potflow.pipeline.stages.report import write_pages

        # Without its receipt, the report is written again once every run has finished.
        _REPORT.receipt.unlink(missing_ok=True)
        write_pages(plan)
    except (ImportError, OSError, PotflowError) as error:
        say_warning(f"no report was written on the runs that finished: {error}")
        return False
    return True


def _worded(label: str, error: float) -> str:
    energy = f"meV ({error / KCAL_PER_MOL:.2f} kcal/mol)"
    unit = {"energy": energy, "forces": "meV/Å", "stress": "meV/Å³"}[label]
    return f"{1000 * error:.1f} {unit}"


def _say_warnings(plan: Plan) -> None:
    current = [job for job in plan.history_of(_REPORT) if is_current(plan, job)]
    for text in told_by(current, "notes"):
        say(f"note: {text}")
    for warning in plan.warnings + told_by(current, "warnings"):
        say_warning(warning)
