"""The `debug` settings that must be in place before a job's Python starts."""

import re
import shlex
from pathlib import Path

from potflow.config.debugging import Debugging

# These are Python themselves, and take a script where nsys and ncu take a program.
_RUNS_SCRIPTS = re.compile(r"kernprof|python[\d.]*")


def started_for_debugging(python: list[str], debug: Debugging, folder: Path) -> list[str]:
    """The words that come before the job's script. `{folder}` in the prefix becomes `folder`."""
    words = [word.replace("{folder}", str(folder)) for word in shlex.split(debug.prefix or "")]
    if not (words and _RUNS_SCRIPTS.fullmatch(Path(words[0]).name)):
        words += python
    if debug.log_level is not None:
        words = ["env", f"TF_CPP_MIN_LOG_LEVEL={debug.log_level}", *words]
    return words
