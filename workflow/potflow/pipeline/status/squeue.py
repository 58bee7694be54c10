"""What SLURM says of the user's jobs. It is asked once, and only if a job was sent there."""

import os
import subprocess
from functools import cached_property
from typing import NamedTuple

from potflow.pipeline.slurm.commands import ENDED, controller_name, job_name

# A busy SLURM can take minutes, and the files alone tell nearly as much.
_PATIENCE_SECONDS = 5


class Entry(NamedTuple):
    id: str
    state: str
    reason: str
    name: str

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def has_its_node(self) -> bool:
        return self.state in ("RUNNING", "COMPLETING")

    @property
    def is_controller(self) -> bool:
        return self.name == controller_name()

    @property
    def is_ours(self) -> bool:
        """Else it is an allocation of the user's own, which can outlast what ran in it."""
        return self.is_controller or self.name.endswith(job_name())

    def __str__(self) -> str:
        reason = f": {self.reason}" if self.reason not in ("", "None") else ""
        return f"job {self.id}, {self.state.lower()}{reason}"


class Queue:
    def __init__(self) -> None:
        # Stays False until an answer has been needed.
        self.is_silent = False

    def find(self, slurm_id: str | None) -> Entry | None:
        return self._entries.get(slurm_id) if slurm_id else None

    def controller(self) -> Entry | None:
        """The one whose turn it is."""
        live = [e for e in self._entries.values() if e.is_controller and not e.has_ended]
        return min(live, key=lambda entry: int(entry.id), default=None)

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        listing = "--noheader", "--all", "--states=all", "--format=%i|%T|%r|%j"
        try:
            done = subprocess.run(
                ["squeue", f"--user={os.getuid()}", *listing],
                capture_output=True,
                errors="replace",
                check=True,
                timeout=_PATIENCE_SECONDS,
                # A user's own defaults would hide jobs.
                env={k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")},
            )
        except (OSError, subprocess.SubprocessError):
            self.is_silent = True
            return {}
        rows = (line.strip().split("|", 3) for line in done.stdout.splitlines())
        return {row[0]: Entry(*row) for row in rows if len(row) == 4}
