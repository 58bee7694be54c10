"""The order that `potflow submit` leaves in a folder, and that `potflow cancel` takes back."""

import os
from contextlib import suppress
from typing import Self

from pydantic import BaseModel

from potflow.errors import PotflowError
from potflow.pipeline.layout import STATE
from potflow.pipeline.sharing import write_shared
from potflow.pipeline.slurm import attempts
from potflow.pipeline.slurm.commands import live_jobs
from potflow.pipeline.starting import Starter, started_by

ORDER = STATE / "submitted" / "order.json"
# While this exists, nothing is submitted again, by a controller or by a `potflow run`.
CANCELLED = STATE / "cancelled"
LOG = "logs/controller.log"

_SET_BY_A_JOB = ("SLURM_", "TMPDIR", "CUDA_VISIBLE_DEVICES")


class Order(BaseModel):
    """`sbatch` submits a controller, which runs `snakemake`. `variables` are the login shell's."""

    sbatch: list[str]
    snakemake: list[str]
    variables: dict[str, str]
    marks: str = ""
    idle_turns: int = 0

    def save(self) -> None:
        write_shared(ORDER, self.model_dump_json())

    @classmethod
    def load(cls) -> Self:
        return cls.model_validate_json(ORDER.read_bytes())

    def environment(self) -> dict[str, str]:
        """Without the controller's own allocation, which the jobs would otherwise inherit."""
        plain = {k: v for k, v in os.environ.items() if not k.startswith(_SET_BY_A_JOB)}
        return plain | self.variables


def login_variables() -> dict[str, str]:
    wanted = ("SLURM_CONF",) if "SLURM_JOB_ID" in os.environ else _SET_BY_A_JOB
    return {name: value for name, value in os.environ.items() if name.startswith(wanted)}


def refuse_if_submitted() -> None:
    """A controller holds no lock while it waits, and locks do not reach every node."""
    if not ORDER.exists() or started_by() is Starter.CONTROLLER:
        return
    try:
        ids = [job.id for job in live_jobs() if job.is_controller]
    except PotflowError as error:
        raise PotflowError(
            f"{ORDER}: submitted work may be running here. Delete this file if it is not. {error}"
        ) from None
    if ids:
        raise PotflowError(
            f"submitted work is running in this folder (SLURM job {min(ids, key=int)}). "
            f"Follow it in {LOG}, or stop it with `potflow cancel`."
        )
    ORDER.unlink(missing_ok=True)


def refuse_if_jobs_are_left() -> None:
    """For a run without SLURM. A queued job of a killed Snakemake would overwrite its results."""
    sent = {attempt.slurm_id for attempt in attempts.recorded() if attempt.slurm_id}
    left: set[str] = set()
    with suppress(PotflowError):  # the folder may have been copied off the cluster
        left = sent and sent & {job.id for job in live_jobs()}
    if left:
        raise PotflowError(
            f"SLURM job {', '.join(sorted(left))} of an earlier run still works in this folder. "
            "Follow it with the SLURM profile, or stop it with `potflow cancel`."
        )
