"""The last lines on the terminal, which jobs on a cluster cannot write themselves."""

import re

from potflow.files import read_json
from potflow.pipeline import layout
from potflow.pipeline.layout import Job
from potflow.pipeline.messages import say, say_warning
from potflow.pipeline.plan import Plan
from potflow.pipeline.receipts import is_current, told_by
from potflow.pipeline.runner import FINISHED
from potflow.units import KCAL_PER_MOL

_REPORT = Job("report")
_LAST_LINES = 5


def say_results(plan: Plan) -> None:
    _say_warnings(plan)
    for job in plan.run_jobs("evaluate"):
        if not (is_current(plan, job) and job.path(layout.METRICS).exists()):
            continue
        parts = read_json(job.path(layout.METRICS))
        for label in ("energy", "forces", "stress"):
            errors = [
                f"{part} {_worded(label, error)}"
                for part, metrics in parts.items()
                if (error := metrics.get(f"{label}_mae")) is not None
            ]
            if errors:
                say(f"{job.values[0]}, seed {job.values[1]}: {label} MAE on {', '.join(errors)}")
    if is_current(plan, _REPORT):
        say(f"The report is {layout.REPORT}")


def say_failures(plan: Plan, since: float) -> None:
    """Give the cause of each failure in a log that was written at or after the time `since`."""
    _say_warnings(plan)
    if _REPORT.path(layout.REPORT).exists() and not is_current(plan, _REPORT):
        say_warning(f"{layout.REPORT} and {layout.SUMMARY} are of earlier settings or data.")
    for job in [*plan.history_of(_REPORT), _REPORT]:
        if not job.log.exists() or job.log.stat().st_mtime < since:
            continue
        text = job.log.read_text(encoding="utf-8", errors="replace")
        if failure := re.search(r"^error: .*", text, re.MULTILINE | re.DOTALL):
            say(failure[0].rstrip())
        elif not text:
            say(f"error: {job}: did not start.")
        elif FINISHED not in text.splitlines():
            ending = "".join(f"\n  {line}" for line in text.splitlines()[-_LAST_LINES:])
            say(
                f"error: {job}: killed, most often for lack of memory or time. Run again to go on. "
                f"{job.log} ends with:{ending}"
            )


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
