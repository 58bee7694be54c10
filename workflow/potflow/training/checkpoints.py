"""A run's checkpoints: one npz file each, of which the newest two are kept."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from potflow.errors import PotflowError, warn
from potflow.files import read_arrays, write_arrays
from potflow.training.state import RunState

FORMAT = 1
_KEPT = 2


@dataclass
class Checkpoint:
    """`arrays` holds groups of named arrays: weights, average, best and optimizer."""

    state: RunState
    arrays: dict[str, dict[str, Any]]


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    flat = {
        f"{group}/{name}": array
        for group, arrays in checkpoint.arrays.items()
        for name, array in arrays.items()
    }
    flat |= {"format": np.array(FORMAT), "state": np.array(json.dumps(asdict(checkpoint.state)))}
    write_arrays(folder / f"step-{checkpoint.state.step:010d}.npz", flat)
    for old in _newest_first(folder)[_KEPT:]:
        old.unlink()


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest one that can be read, if any."""
    for path in _newest_first(folder):
        try:
            flat = read_arrays(path)
        except PotflowError:
            warn(f"{path}: damaged, so training goes on from before it.")
            path.replace(path.with_suffix(".damaged"))
            continue
        if flat.pop("format") > FORMAT:
            raise PotflowError(f"{path}: written by a newer potflow. Upgrade, to go on from it.")
        checkpoint = Checkpoint(RunState(**json.loads(flat.pop("state").item())), {})
        for key, array in flat.items():
            group, _, name = key.partition("/")
            checkpoint.arrays.setdefault(group, {})[name] = array
        return checkpoint
    return None


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.npz"), reverse=True)
