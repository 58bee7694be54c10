"""A file by which a process shows that it lives, to a reader on any node that takes no lock."""

import atexit
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel, Field

_BEAT_SECONDS = 15.0
# Leaves room for a network file system's delay, and for clocks that differ between nodes.
SILENCE_SECONDS = 120.0
# The mtime that a process gives its pulse as it exits. Unlike a write, it works on a full disk.
_EXITED = 0


class Pulse(BaseModel):
    """`key` is that of the process's job. `beat` is the file's mtime when it was read.

    `pid` means something only to a reader of the same `scope`. `born` is in seconds after boot.
    """

    key: str
    name: str
    host: str
    scope: str
    pid: int
    born: float
    slurm_id: str | None
    beat: float = Field(default=_EXITED, exclude=True)

    @classmethod
    def own(cls, key: str) -> Self:
        return cls(
            key=key,
            name=secrets.token_hex(8),
            host=socket.gethostname(),
            scope=_scope(),
            pid=os.getpid(),
            born=_birth(psutil.Process()),
            slurm_id=os.environ.get("SLURM_JOB_ID"),
        )

    @classmethod
    def read(cls, path: Path) -> Self | None:
        # Opened, as NFS answers a mere `stat` from its cache.
        with suppress(OSError, ValueError), path.open("rb") as stream:
            pulse = cls.model_validate_json(stream.read())
            pulse.beat = os.fstat(stream.fileno()).st_mtime
            return pulse
        return None

    def keep(self, path: Path) -> None:
        """Until this process exits. If the file cannot be written, the work goes on without it."""
        partial = path.with_name(f".{path.name}.{self.name}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_text(self.model_dump_json(), encoding="utf-8")
            # Touched by descriptor, so that an outlasting job never beats for its successor.
            descriptor = os.open(partial, os.O_WRONLY)
            partial.replace(path)
        except OSError:
            for leftover in (partial, path):
                with suppress(OSError):
                    leftover.unlink()
            return
        exiting = threading.Event()
        thread = threading.Thread(target=_beat, args=(descriptor, exiting), daemon=True)
        thread.start()
        # They are called in the reverse order.
        atexit.register(thread.join)
        atexit.register(exiting.set)

    def is_alive(self) -> bool | None:
        """None if it cannot be known for certain from here."""
        if self.beat == _EXITED:
            return False
        if self.scope != _scope():
            return None
        try:
            process = psutil.Process(self.pid)
            # Its number may have gone to another process since.
            same = abs(_birth(process) - self.born) < 2
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    @property
    def is_recent(self) -> bool:
        return time.time() - self.beat < SILENCE_SECONDS


def _beat(descriptor: int, exiting: threading.Event) -> None:
    while not exiting.wait(_BEAT_SECONDS):
        with suppress(OSError):
            os.utime(descriptor)
    with suppress(OSError):
        os.utime(descriptor, (_EXITED, _EXITED))


def _birth(process: psutil.Process) -> float:
    # Linux counts from the boot, whose date moves whenever the clock is set.
    return float(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0))


def _scope() -> str:
    """A container has the host's name but its own process numbers, and a site may hide users'."""
    parts = [socket.gethostname(), str(os.getuid())]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return " ".join(parts)
