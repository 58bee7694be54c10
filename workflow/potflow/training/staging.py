"""Keeps a job's many small reads and writes on its own node, off a shared file system."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from potflow.data.cache import Cache
from potflow.errors import warn
from potflow.files import staged
from potflow.training.run_folder import RunFolder


def stage_cache(cache: Cache) -> None:
    """Without room for it, training goes on from where the cache lies."""
    folder = tempfile.gettempdir()
    try:
        # Others use that disk too, so it is not filled to find out.
        if cache.bytes > shutil.disk_usage(folder).free:
            raise OSError(0, "Too little free space")
        cache.read_from_copies()
    except OSError as error:
        warn(
            f"{folder}: {error.strerror}, so the {cache.bytes / 1e9:.2g} GB of {cache.folder} are "
            "read where they lie. Set TMPDIR to a larger local disk, or ask SLURM for one."
        )


@contextmanager
def with_local_logs(folder: RunFolder) -> Iterator[RunFolder]:
    """Curves and debug logs go to $TMPDIR, and come back at each checkpoint and at the end."""
    with tempfile.TemporaryDirectory(prefix="potflow-") as local:
        copy_back = partial(_copy_changed, Path(local), folder.tensorboard)
        try:
            yield replace(folder, tensorboard=Path(local), after_checkpoint=copy_back)
        finally:
            copy_back()


def _copy_changed(local: Path, shared: Path) -> None:
    try:
        for path in (path for path in local.rglob("*") if path.is_file()):
            copy = shared / path.relative_to(local)
            # These files only ever grow.
            if not copy.exists() or copy.stat().st_size != path.stat().st_size:
                with staged(copy) as partial_copy:
                    shutil.copyfile(path, partial_copy)
    except OSError as error:
        warn(f"{shared}: {error.strerror}, so the logs were not copied there. Check the disk.")
