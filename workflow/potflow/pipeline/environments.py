"""The conda environments of `envs/`: which one a job gets, and where they are built."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from potflow.bundle_files import ROOT
from potflow.errors import PotflowError
from potflow.pipeline.messages import say

LIGHT, CPU, CUDA = (ROOT / "envs" / f"{name}.yaml" for name in ("data", "train", "train-cuda"))


def asks_for_gpu(resources: Mapping[str, Any]) -> bool:
    """In any of the ways that Snakemake's executors know."""
    extra = str(resources.get("slurm_extra") or "").replace("'", " ").replace('"', " ").split()
    return (
        any(str(resources.get(name) or 0) != "0" for name in ("gpu", "nvidia_gpu"))
        or "gpu" in str(resources.get("gres") or "")
        or any(word.startswith(("--gpus", "--gres=gpu", "gpu:", "-G")) for word in extra)
    )


def shared_folder(kind: str, option: str) -> Path:
    """For all of a user's projects. Snakemake's default is inside each, and moves with it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "potflow", kind)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PotflowError(
            f"{folder}: {error.strerror}. Name another place with `{option} DIR`."
        ) from None
    return folder.absolute()


@contextmanager
def sole_builder(folder: Path) -> Iterator[None]:
    """Snakemake deletes an environment that is unfinished, even if another run is building it."""
    lock = None
    # A folder that a colleague built may be read-only, and a file system may have no locks.
    with suppress(OSError):
        lock = os.open(folder / "potflow.lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"note: waiting for another run, which is building environments in {folder}.")
            fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        yield
    finally:
        if lock is not None:
            os.close(lock)
