"""Carries warnings and errors to the terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from potflow.errors import PotflowError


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


class _Collector(logging.Handler):
    def __init__(self, also: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._also = also

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())
        self._also(record.getMessage())


@contextmanager
def collected_warnings(also: Callable[[str], None] = lambda message: None) -> Iterator[list[str]]:
    logger, collector = logging.getLogger("potflow"), _Collector(also)
    passed_on, logger.propagate = logger.propagate, False
    logger.addHandler(collector)
    try:
        yield collector.messages
    finally:
        logger.removeHandler(collector)
        logger.propagate = passed_on
