"""Holds back the signals that end a job until the step under way is done and saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# SLURM sends SIGTERM at a time limit, and SIGURG ahead of it if asked to.
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGURG)


class Signals:
    def __init__(self) -> None:
        self.caught: signal.Signals | None = None

    @contextmanager
    def held(self, saving: bool) -> Iterator[None]:
        """With nowhere to save, only Ctrl-C waits, so that it leaves a trainer that can go on."""
        with ExitStack() as undo:
            # Python lets no other thread handle signals.
            if threading.current_thread() is threading.main_thread():
                for number in _ENDING if saving else (signal.SIGINT,):
                    before = signal.signal(number, self._catch)
                    undo.callback(signal.signal, number, before or signal.SIG_DFL)
            yield

    def _catch(self, number: int, _: Any) -> None:
        # Only a person insists like this. SLURM's second SIGTERM must not cut the saving short.
        if number == self.caught == signal.SIGINT:
            raise KeyboardInterrupt
        self.caught = self.caught or signal.Signals(number)
