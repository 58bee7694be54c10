"""A small file that says how far a training job is, for `potflow status` to read."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from potflow.training.state import RunState

# Soon at first, for whoever watches a start, and then seldom, to spare a shared file system.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 5.0

_place: tuple[Path, str] | None = None


@dataclass
class Bulletin:
    """`author` names the process, which began at step `start`. `validation` is the latest MAEs."""

    author: str
    checkpoints: str
    start: int
    step: int
    steps: int
    seconds_per_step: float | None
    validation: dict[str, float]

    @classmethod
    def read(cls, path: Path) -> Self | None:
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads(path.read_bytes()))
        return None

    def write(self, path: Path) -> bool:
        """Whether it could be written. With no fsync, as it is not worth a wait for the disk."""
        partial = path.with_name(f".{path.name}.{self.author}")
        try:
            partial.write_text(json.dumps(asdict(self)), encoding="utf-8")
            partial.replace(path)
        except OSError:
            with suppress(OSError):
                partial.unlink()
            return False
        return True


def post_to(path: Path, author: str) -> None:
    """Only a job of the workflow calls this, so a user's own trainer leaves no such file."""
    global _place
    _place = path, author


@contextmanager
def posted(state: RunState, steps: int, checkpoints: Path) -> Iterator[None]:
    """From a thread, so that a slow disk never holds up a step."""
    if not _place:
        yield
        return
    poster, done = _Poster(*_place, state, steps, checkpoints.name), threading.Event()
    poster.post()
    thread = threading.Thread(target=poster.post_until, args=(done,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class _Poster:
    def __init__(
        self, path: Path, author: str, state: RunState, steps: int, checkpoints: str
    ) -> None:
        self._path, self._author, self._state = path, author, state
        self._steps, self._checkpoints = steps, checkpoints
        # The pace is this job's own, as an earlier one may have had other hardware.
        self._start, self._before = state.step, self._work()
        self._last: Bulletin | None = None

    def post_until(self, done: threading.Event) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while not done.wait(pause):
            self.post()
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
        self.post()

    def post(self) -> None:
        """Only news is written, so the file's age is the time since the last step."""
        (steps, seconds), state = self._work(), self._state
        steps, seconds = steps - self._before[0], seconds - self._before[1]
        row = state.history[-1] if state.history else {}
        bulletin = Bulletin(
            self._author,
            self._checkpoints,
            self._start,
            state.step,
            self._steps,
            seconds / steps if steps > 0 and seconds > 0 else None,
            {
                name.removeprefix("validation_"): float(error)
                for name, error in row.items()
                if name.startswith("validation_") and name.endswith("_mae")
            },
        )
        if bulletin != self._last and bulletin.write(self._path):
            self._last = bulletin

    def _work(self) -> tuple[int, float]:
        """The steps and seconds so far, without compiling, which says nothing of the rest."""
        state = self._state
        spent = state.seconds.copy()  # the loop may add an activity meanwhile
        spent.pop("compiling", None)
        return state.step - state.compiling_steps, sum(spent.values())
