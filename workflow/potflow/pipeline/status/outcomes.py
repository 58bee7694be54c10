"""What a finished run left: its errors, and the settings that have changed since."""

from contextlib import suppress
from typing import Any

from potflow.config import Training
from potflow.errors import PotflowError
from potflow.files import read_json
from potflow.pipeline.layout import METRICS, Job
from potflow.pipeline.plan import Plan
from potflow.pipeline.receipts import outcome_of
from potflow.pipeline.status.wording import errors


def held_out_errors(evaluation: Job) -> str:
    """On every test part, or else on the best that there is."""
    try:
        parts = read_json(evaluation.path(METRICS))
    except (OSError, PotflowError):
        return f"{evaluation.path(METRICS)} cannot be read"
    tests = sorted(parts.keys() - {"train", "validation"}, key=lambda name: (name != "test", name))
    for names in (tests, ["validation"]):
        if found := [text for name in names if (text := errors(name, parts.get(name, {})))]:
            return "; ".join(found)
    return "; ".join(filter(None, ["nothing is held out", errors("train", parts.get("train", {}))]))


def changed_settings(training: Job, plan: Plan) -> list[str]:
    """Of the run's own, those that count for its result."""
    with suppress(OSError, PotflowError, KeyError, ValueError):
        then = _flat(outcome_of(training)["settings"])
        now = _flat(plan.config.runs[training.values[0]].model_dump(mode="json"))
        return [name for name in now | then if now.get(name) != then.get(name)]
    return []


def _flat(run: dict[str, Any]) -> dict[str, Any]:
    sections = {"model": run["model"], "training": Training(**run["training"]).recipe()}
    inner = {f"{s}.{name}": value for s, own in sections.items() for name, value in own.items()}
    return inner | {name: run[name] for name in run if name not in ("seeds", "swept", *sections)}
