"""What each finished job left on record."""

from collections.abc import Iterable
from typing import Any, Literal

from potflow.errors import PotflowError
from potflow.files import read_json
from potflow.pipeline.layout import Job
from potflow.pipeline.plan import Plan


def is_current(plan: Plan, job: Job) -> bool:
    """Whether the job last finished with the inputs and settings of this plan."""
    try:
        return bool(read_json(job.receipt)["key"] == plan.key(job))
    except (OSError, PotflowError):
        return False


def outcome_of(job: Job) -> dict[str, Any]:
    """What the job's stage function returned."""
    return dict(read_json(job.receipt)["outcome"])


def told_by(jobs: Iterable[Job], kind: Literal["warnings", "notes"]) -> list[str]:
    receipts = (read_json(job.receipt) for job in jobs if job.receipt.exists())
    return list(dict.fromkeys(text for receipt in receipts for text in receipt.get(kind, ())))
