"""Lets several commands use one working directory, and lets a killed one be followed at once."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from potflow.pipeline.layout import STATE


def write_shared(path: Path, text: str) -> None:
    """Replace a file that another process may be writing too. Only its owner can read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with os.fdopen(descriptor, "w", encoding="utf-8") as stream:
        stream.write(text)
    Path(partial).replace(path)


def clear_dead_locks() -> None:
    """Remove the locks of a killed Snakemake, which it would otherwise ask the user to remove.

    Every live one holds a share of one file until it exits, so whoever gets all of it is alone.
    """
    STATE.mkdir(parents=True, exist_ok=True)
    presence = os.open(STATE / "presence", os.O_RDWR | os.O_CREAT, 0o666)
    # Also raised where the file system has no locks. Snakemake's own then stay, which is safe.
    with suppress(OSError):
        fcntl.flock(presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
        locks = STATE.parent / "locks"
        shutil.rmtree(locks)
        locks.mkdir()
    with suppress(OSError):
        fcntl.flock(presence, fcntl.LOCK_SH)
