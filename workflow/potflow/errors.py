"""How potflow refuses, how it warns, and how it tells of a choice that it made."""

import logging
import sys

NOTE = logging.INFO + 5

_log = logging.getLogger("potflow")


class PotflowError(Exception):
    """A fault that the user can mend. Its message names the file, the cause and the remedy."""


def warn(message: str) -> None:
    """Raise a one-line warning, which a workflow job passes to the terminal and the report."""
    _log.warning(" ".join(message.split()))


def note(message: str) -> None:
    """Like `warn`, for a choice that the user should know of, though nothing is wrong."""
    _log.log(NOTE, " ".join(message.split()))


def as_line(record: logging.LogRecord) -> str:
    return f"{'note' if record.levelno == NOTE else 'warning'}: {record.getMessage()}"


class _Unheard(logging.Handler):
    """Writes to stderr for a script that has set up no logging."""

    def emit(self, record: logging.LogRecord) -> None:
        if _log.handlers == [self] and not logging.root.handlers:
            print(as_line(record), file=sys.stderr, flush=True)


_log.addHandler(_Unheard(NOTE))
_log.setLevel(_log.level or NOTE)
