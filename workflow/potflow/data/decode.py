"""From source files to a folder of structure shards and their catalogue."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from potflow.data.catalogue import Catalogue
from potflow.data.intake import Input, Intake, Policy
from potflow.data.shards import SHARD_ATOMS, write_shards
from potflow.errors import PotflowError
from potflow.files import staged


def decode(
    inputs: Sequence[Input],
    policy: Policy,
    folder: Path,
    threads: int = 1,
    shard_atoms: int = SHARD_ATOMS,
) -> dict[str, Any]:
    """Write `folder`, and return counts of what went into it.

    Frames marked as isolated atoms are returned, not written, unless they are a dress's own source.
    """
    intake = Intake(inputs, policy, threads)
    with staged(folder) as partial:
        partial.mkdir()
        catalogue = write_shards(intake.tables(), partial, shard_atoms)
        _check_ids(catalogue)
        catalogue.save(partial)
    return intake.summary()


def _check_ids(catalogue: Catalogue) -> None:
    ids = np.sort(catalogue.ids)
    if (repeated := ids[1:] == ids[:-1]).any():
        name = ids[repeated.argmax()].decode().rpartition("@")[0]
        raise PotflowError(f"{name}: in its archive more than once. Pack each file once.")
