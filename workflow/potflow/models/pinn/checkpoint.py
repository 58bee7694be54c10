"""Finds the checkpoint in a PiNN model folder, and reads the network's variables from it."""

import re
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from potflow.errors import PotflowError, warn

_LATEST = re.compile(r'^model_checkpoint_path:\s*"(?:.*[/\\])?([^/\\"]+)"', re.MULTILINE)
# The optimizer's variables have more before or after such a name.
_OF_NETWORK = re.compile(r"pi_net2?(_\d+)?/.+/(kernel|bias)")


def find_checkpoint(folder: Path) -> Path:
    """The index of the checkpoint that PiNN would predict with."""
    indexes = sorted(folder.glob("*.index"), key=_step)
    if not indexes:
        raise PotflowError(
            f"{folder}: no checkpoint (model.ckpt-*.index). Copy PiNN's folder again, whole."
        )
    state = folder / "checkpoint"
    # Only the name counts: the path may be that of the folder before it was moved or copied.
    latest = _LATEST.search(state.read_text(errors="replace")) if state.is_file() else None
    if latest and (named := folder / f"{latest[1]}.index") in indexes:
        return named
    if latest:
        warn(f"{state}: names {latest[1]}, which is not here. Taking {indexes[-1].stem} instead.")
    return indexes[-1]


def read_variables(index: Path) -> dict[str, Any]:
    if not any(path.name.startswith(f"{index.stem}.data-") for path in index.parent.iterdir()):
        raise PotflowError(
            f"{index.with_suffix('.data-00000-of-00001')}: missing, and it holds the "
            "checkpoint's weights. Copy PiNN's folder again, whole."
        )
    # TensorFlow takes a path for a pattern, and so finds nothing in a folder such as run[1].
    with chdir(index.parent):
        try:
            reader = tf.train.load_checkpoint(f"./{index.stem}")
            names = filter(_OF_NETWORK.fullmatch, reader.get_variable_to_shape_map())
            variables = {name: reader.get_tensor(name) for name in names}
        except (tf.errors.OpError, IndexError, RuntimeError, ValueError):
            raise PotflowError(
                f"{index.with_suffix('')}: the checkpoint's .index or .data file is cut short, "
                "damaged or unreadable. Copy PiNN's folder again, whole."
            ) from None
    for name, values in variables.items():
        if not np.isfinite(values).all():
            raise PotflowError(
                f"{index.with_suffix('')}: {name} has NaN or infinity, so training diverged. "
                "Name an earlier checkpoint in the file `checkpoint`."
            )
    if any(values.dtype == np.float64 for values in variables.values()):
        warn(f"{index.with_suffix('')}: its float64 weights are rounded to potflow's float32.")
    return variables


def _step(index: Path) -> tuple[int, str]:
    digits = index.stem.rpartition("-")[2]
    return int(digits) if digits.isdecimal() else -1, index.name
