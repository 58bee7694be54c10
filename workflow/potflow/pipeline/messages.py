"""Carries warnings and errors to the terminal."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from potflow.errors import NOTE, PotflowError, as_line


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def say_warning(message: str) -> None:
    say(f"warning: {message}")


def describe_failure(error: PotflowError | OSError) -> str:
    if isinstance(error, PotflowError):
        return f"error: {error}"
    where = f"{error.filename}: " if error.filename else ""
    return (
        f"error: {where}{error.strerror or error}. "
        "Check the free space, the quota and the permissions, then run again."
    )


@contextmanager
def refusals() -> Iterator[None]:
    """End the process on a fault that the user can mend, with its message and no traceback."""
    try:
        yield
    except (PotflowError, OSError) as error:
        say(describe_failure(error))
        sys.exit(1)


@dataclass
class Told:
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _Collector(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__(NOTE)
        self.told = Told()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        kept = self.told.notes if record.levelno == NOTE else self.told.warnings
        kept.append(record.getMessage())
        self._show(as_line(record))


@contextmanager
def collected(show: Callable[[str], None] = lambda line: None) -> Iterator[Told]:
    """Gather warnings and notes. `show` gets each as it comes, as a line for the terminal."""
    logger, collector = logging.getLogger("potflow"), _Collector(show)
    passed_on, logger.propagate = logger.propagate, False
    logger.addHandler(collector)
    try:
        yield collector.told
    finally:
        logger.removeHandler(collector)
        logger.propagate = passed_on


@contextmanager
def own_messages_only(reword: Callable[[str], str]) -> Iterator[TextIO]:
    """For a command: show potflow's warnings and refusal, reworded, and nothing from libraries.

    Yields the stream that still reaches the terminal.
    """
    with refusals(), _libraries_silenced() as terminal:

        def show(line: str) -> None:
            # Through tqdm, so that it does not land in the line of a progress bar.
            tqdm.write(reword(line), file=terminal)
            terminal.flush()

        try:
            with collected(show):
                yield terminal
        except PotflowError as error:
            raise PotflowError(reword(str(error))) from None


@contextmanager
def _libraries_silenced() -> Iterator[TextIO]:
    """TensorFlow writes to descriptor 2 as it loads, whatever its log level."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield sys.stderr
        return
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "w", errors="backslashreplace") as saved:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        try:
            # A caller that has replaced `sys.stderr` expects the messages there.
            yield saved if sys.stderr is sys.__stderr__ else sys.stderr
        finally:
            sys.stderr.flush()
            os.dup2(saved.fileno(), 2)
