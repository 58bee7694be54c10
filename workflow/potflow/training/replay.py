"""Tells how far a script that is run again has caught up with its checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager

from potflow.errors import note
from potflow.training.pace import Goal
from potflow.training.state import RunState


class Replay:
    """A checkpoint lists the calls of `train` that led to it, and falls within the last.

    While a script repeats the earlier ones, it is `behind`: the checkpoint already holds the effect
    of those calls, and of what the script does between them.
    """

    def __init__(self) -> None:
        self._calls: list[str] = []
        self.behind = False

    @contextmanager
    def call(self, goal: Goal, state: RunState) -> Iterator[None]:
        calls = self._calls
        calls.append(str(goal))
        self.behind = len(calls) < len(state.calls) and calls == state.calls[: len(calls)]
        try:
            yield
        except BaseException:
            # It did not finish, so the call that takes it up is the same one.
            calls.pop()
            raise

    def record(self, state: RunState) -> None:
        state.calls = list(self._calls)

    def skips(self, action: str) -> bool:
        if self.behind:
            note(f"`{action}` changes nothing: the restored run is past this point of the script.")
        return self.behind
