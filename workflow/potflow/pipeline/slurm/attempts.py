"""The record of each job that was sent to SLURM. It outlives the Snakemake that sent it."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from potflow.pipeline.layout import RUN, STATE, Job
from potflow.pipeline.sharing import write_shared

_FOLDER = STATE / "attempts"


class Attempt(BaseModel):
    """`slurm_id` is None once the attempt is judged. `steps` are the checkpoints at its start."""

    stage: str
    values: tuple[str, ...]
    key: str
    slurm_id: str | None = None
    steps: dict[str, int] = {}
    retries_used: int = 0
    memory_factor: int = 1
    time_factor: int = 1

    @property
    def job(self) -> Job:
        return Job(self.stage, self.values)

    def save(self) -> None:
        write_shared(_FOLDER / f"{self.job}.json", self.model_dump_json())


def recorded() -> list[Attempt]:
    return [attempt for path in _FOLDER.glob("*.json") if (attempt := _read(path))]


def attempt_at(job: Job, key: str) -> Attempt:
    """The job's last one, if its data and settings were these, or else a new one."""
    known = _read(_FOLDER / f"{job}.json")
    return known if known and known.key == key else Attempt(**job._asdict(), key=key)


def start_afresh(live: Collection[str]) -> None:
    """For a new command: only what a job was found to need carries over from those that ended."""
    for attempt in recorded():
        if attempt.slurm_id not in live:
            attempt.model_copy(update={"slurm_id": None, "retries_used": 0}).save()


def saved_steps(job: Job) -> dict[str, int]:
    """The newest checkpoint in each of a training job's folders, of which it writes to one."""
    paths = job.path(RUN).glob("checkpoints/*/step-*.npz") if job.stage == "train" else ()
    numbered = ((path.parent.name, path.stem.removeprefix("step-")) for path in paths)
    return dict(sorted((folder, int(step)) for folder, step in numbered if step.isdecimal()))


def _read(path: Path) -> Attempt | None:
    with suppress(OSError, ValueError):
        return Attempt.model_validate_json(path.read_bytes())
    return None
