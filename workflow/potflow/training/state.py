"""All that a run has done so far, apart from its arrays."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class RunState:
    """`seconds` splits the time spent by activity. It adds up over the jobs of a resumed run.

    The learning rate rises after step `schedule_start`, and is 0 at `schedule_end`, which is None
    until a run's length is known. `watched_losses` are those that the stopping rules look at.
    `scored_by` names the loss that gave them. `calls` are those of `train`, up to the latest.
    `budgets` has the steps that a time budget gave, by a hash of data and settings.
    """

    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    losses_since_row: float = 0.0
    best_step: int | None = None
    best_loss: float | None = None
    compiling_steps: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    resumed_from: list[int] = field(default_factory=list)
    slurm_jobs: list[str] = field(default_factory=list)
    hardware: list[dict[str, str | int]] = field(default_factory=list)
    epoch: int = 0
    epoch_start: int = 0
    schedule_start: int = 0
    schedule_end: int | None = None
    watched_losses: list[float] = field(default_factory=list)
    extra_updates: int = 0
    scored_by: str | None = None
    calls: list[str] = field(default_factory=list)
    post_training_due: bool = False
    budgets: dict[str, int] = field(default_factory=dict)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[activity] = self.seconds.get(activity, 0.0) + time.perf_counter() - start
