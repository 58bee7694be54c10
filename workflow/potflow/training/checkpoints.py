"""Checkpoints: one npz file each. Of those in a run's folder, the newest two are kept."""

import io
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from potflow.errors import PotflowError, warn
from potflow.files import read_arrays, write_arrays
from potflow.training.state import RunState

# Format 2 adds `about`, the state's epochs, schedule and stopping, and more groups of arrays.
FORMAT = 2
_KEPT = 2

Arrays = dict[str, dict[str, Any]]


@dataclass
class Checkpoint:
    """`arrays` holds groups of named arrays, such as weights, average, best and optimizer.

    `about` describes the model, the loss, the settings and the user's own state.
    """

    state: RunState
    arrays: Arrays
    about: dict[str, Any] = field(default_factory=dict)

    def flat(self) -> dict[str, Any]:
        texts = {"state": asdict(self.state), "about": self.about}
        return {
            **{f"{g}/{name}": a for g, arrays in self.arrays.items() for name, a in arrays.items()},
            **{name: np.array(json.dumps(content)) for name, content in texts.items()},
            "format": np.array(FORMAT),
        }

    @classmethod
    def of(cls, flat: dict[str, Any]) -> Self:
        version, state = flat.pop("format"), RunState(**json.loads(flat.pop("state").item()))
        checkpoint = cls(state, {}, json.loads(flat.pop("about", np.array("{}")).item()))
        for key, array in flat.items():
            group, _, name = key.partition("/")
            checkpoint.arrays.setdefault(group, {})[name] = array
        if version == 1:
            _migrate_format_1(checkpoint)
        return checkpoint

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        np.savez(stream, allow_pickle=False, **self.flat())
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls.of(dict(np.load(io.BytesIO(content), allow_pickle=False)))


def _migrate_format_1(checkpoint: Checkpoint) -> None:
    """Its `about` stays empty and its schedule unset: both follow from the data and settings."""
    rows = checkpoint.state.history
    checkpoint.state.watched_losses = [r["validation_loss"] for r in rows if "validation_loss" in r]
    if "best" in checkpoint.arrays:
        # It kept only the average of the best weights.
        checkpoint.arrays["best_raw"] = dict(checkpoint.arrays["best"])


class _Unreadable(PotflowError):
    pass


def write_checkpoint(path: Path, checkpoint: Checkpoint, kept: str = "") -> None:
    """`kept` tells the user what is left if this fails."""
    try:
        write_arrays(path, checkpoint.flat())
    except OSError as error:
        raise PotflowError(
            f"{path}: the checkpoint cannot be written: {error.strerror or error}. {kept}"
            "Check the free space, the quota and the permissions, then run again."
        ) from None


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        flat = read_arrays(path)
        if flat["format"] <= FORMAT:
            return Checkpoint.of(flat)
    except (PotflowError, KeyError, TypeError, ValueError):
        cause = "damaged, or no checkpoint" if path.exists() else "no such file"
        raise _Unreadable(f"{path}: {cause}. Give a checkpoint that potflow wrote.") from None
    raise PotflowError(f"{path}: written by a newer potflow. Upgrade, to go on from it.")


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    last = newest_step(folder)
    kept = "" if last is None else f"The one of step {last} is kept. "
    write_checkpoint(folder / f"step-{checkpoint.state.step:010d}.npz", checkpoint, kept)
    # With those that a kill cut short, which no later write need have the name of.
    for old in (*_newest_first(folder)[_KEPT:], *folder.glob(".step-*.partial")):
        old.unlink()


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest one that can be read, if any."""
    for path in _newest_first(folder):
        try:
            return read_checkpoint(path)
        except _Unreadable:
            warn(f"{path}: damaged, so training goes on from before it.")
            path.replace(path.with_suffix(".damaged"))
    return None


def newest_step(folder: Path) -> int | None:
    return next((int(path.stem.removeprefix("step-")) for path in _newest_first(folder)), None)


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"step-{'[0-9]' * 10}.npz"), reverse=True)
