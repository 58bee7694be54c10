"""Writes that never leave a half-finished file under its real name, and digests."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from potflow.errors import PotflowError

REMAKE = "Run again with `--forcerun decode` to make it anew; training keeps its checkpoints."


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a place beside `path` for a file or folder, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A fixed name, so that the next attempt clears what a killed one left.
    partial = path.with_name(f".{path.name}.partial")
    _remove(partial)
    try:
        yield partial
        # Without this, a power cut can leave the new name on contents that were never written.
        for written in partial.rglob("*") if partial.is_dir() else [partial]:
            if written.is_file():
                with written.open("rb") as stream:
                    os.fsync(stream.fileno())
        if partial.is_dir():
            _remove(path)
        partial.replace(path)
    finally:
        _remove(partial)


@contextmanager
def locked(folder: Path, held_by: str) -> Iterator[None]:
    """Hold `folder` for this process alone. The system frees it when the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PotflowError(
                f"{folder}: in use by {held_by}. Wait for it to end, or stop it."
            ) from None
        yield


def open_result(path: Path) -> IO[bytes]:
    """Open a file that an earlier stage wrote."""
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise PotflowError(f"{path}: missing. {REMAKE}") from None


def write_json(path: Path, content: Any) -> None:
    with staged(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        with open_result(path) as stream:
            return json.load(stream)
    except ValueError as error:
        raise damaged(path, error) from None


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest(*values: Any) -> str:
    """A short name for some JSON-like values, which any change to them changes."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with staged(path) as partial, partial.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, Any]:
    """Every array of an npz file. Reading each whole checks its CRC."""
    with open_result(path) as stream:
        try:
            arrays = dict(np.load(stream, allow_pickle=False))
            # A zip's directory has no CRC, and zipfile ignores the count of entries at its end.
            stream.seek(-12, os.SEEK_END)
            # The count has 16 bits, and stays at its highest for more.
            if int.from_bytes(stream.read(2), "little") != min(len(arrays), 0xFFFF):
                raise ValueError("an array is lost")
            return arrays
        except MemoryError:
            raise
        except Exception as error:  # the zip and npy parsers raise a dozen kinds on damaged bytes
            raise damaged(path, error) from None


def damaged(path: Path, cause: object) -> PotflowError:
    return PotflowError(f"{path}: damaged ({cause}). {REMAKE}")
