"""Lets several commands use one working directory, and lets a killed one be followed at once."""

import fcntl
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from potflow.errors import PotflowError
from potflow.files import locked
from potflow.pipeline.layout import STATE

# A trainer hears no signal while XLA compiles, and a network file system shows a file late.
_HANDOVER_SECONDS = 300.0
_POLL_SECONDS = 0.5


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


@cache
def claim_folder() -> None:
    """Be the one run that starts jobs here, until this process ends, however it ends."""
    STATE.mkdir(parents=True, exist_ok=True)
    claim = os.open(STATE / "running", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = os.read(claim, 200).decode(errors="replace")
        os.close(claim)
        raise PotflowError(
            f"{Path.cwd()}: another potflow run is working in this folder{holder}. "
            "Wait for it to end, or stop it."
        ) from None
    except OSError:
        return  # the file system has no locks, so Snakemake's own must do
    os.ftruncate(claim, 0)
    os.write(claim, f" (process {os.getpid()} on {socket.gethostname()})".encode())


def wait_for_folder() -> None:
    """Until no run has claimed it, or for so long that `claim_folder` had better refuse."""
    deadline = time.monotonic() + _HANDOVER_SECONDS
    with suppress(OSError), (STATE / "running").open("r+") as claim:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(_POLL_SECONDS)


@contextmanager
def taken_over(folder: Path, held_by: str) -> Iterator[None]:
    """Hold a job's lock. A job that outlived its Snakemake is asked to give it up.

    The request is a file, as the two may be on different nodes. The holder answers it with a
    SIGTERM to itself, on which training saves a checkpoint.
    """
    request, deadline = folder / "successor", time.monotonic() + _HANDOVER_SECONDS
    with ExitStack() as held:
        while True:
            try:
                held.enter_context(locked(folder, held_by))
                break
            except PotflowError:
                if time.monotonic() > deadline:
                    request.unlink(missing_ok=True)
                    raise
            request.touch()
            time.sleep(_POLL_SECONDS)
        request.unlink(missing_ok=True)
        done = threading.Event()
        held.callback(done.set)
        threading.Thread(target=_yield_on, args=(request, done), daemon=True).start()
        yield


def _yield_on(request: Path, done: threading.Event) -> None:
    while not done.wait(_POLL_SECONDS):
        if request.exists():
            os.kill(os.getpid(), signal.SIGTERM)
            return
