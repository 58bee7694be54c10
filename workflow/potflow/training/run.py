"""One run and seed, from its data to a potential and the record of how it was trained."""

import logging
import os
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from potflow.config import Model, Training
from potflow.data.batches import Part
from potflow.data.dress import Dress
from potflow.errors import warn
from potflow.files import digest, locked
from potflow.models.potential import Potential
from potflow.training.loop import Loop
from potflow.training.losses import Loss
from potflow.training.progress import Progress
from potflow.training.recipe import untrained_potential


def train_run(
    model: Model,
    training: Training,
    seed: int,
    train: Part,
    validation: Part | None,
    dress: Dress,
    folder: Path,
    *,
    version: int,
    hardware: dict[str, str | int],
) -> tuple[Potential, dict[str, Any]]:
    """Checkpoints and TensorBoard's files go below `folder`, under a hash of data and settings.

    So other settings never resume or destroy this run, and a return to these trains nothing again.
    `version` is that of the training method, and is part of the hash.
    """
    contents = [part.identity() for part in (train, validation) if part]
    # A fitted dress follows from the contents, but its last digits can differ between machines.
    stated = None if dress.origin == "fit" else dress.to_json()
    name = digest(version, contents, stated, model.identity(), training.recipe(), seed)
    checkpoints = folder / "checkpoints" / name
    title = "/".join(folder.parts[-2:])
    loss = Loss.of(train, training)
    if validation and not loss.applies_to(validation):
        # Its loss would be 0 throughout, and the first weights would pass for the best.
        warn(
            f"{title}: the validation part has none of the labels that are trained on, so the "
            "model holds the last weights. Give it structures that have them."
        )
        validation = None
    if not loss.energy_weight:
        dress = dress.without_reach()
    potential = untrained_potential(model, dress, loss.output_scale(train, dress), seed)
    with locked(checkpoints, held_by="another training job"):
        loop = Loop(potential, loss, train, validation, training, seed, checkpoints)
        state = loop.state
        logging.getLogger("potflow").info(
            f"{potential.parameter_count:,} parameters, {len(train):,} structures, {hardware}; "
            f"{state.step} of {training.steps} steps are done"
        )
        if not loop.finished:
            if hardware not in state.hardware:
                state.hardware.append(hardware)
            job = os.environ.get("SLURM_JOB_ID")
            if job and job not in state.slurm_jobs:
                state.slurm_jobs.append(job)
            tensorboard = folder / "tensorboard" / name
            with closing(Progress(title, state.step, training.steps, tensorboard)) as progress:
                loop.run(progress)
    record = asdict(state) | {"parameters": potential.parameter_count, "checkpoints": name}
    record["loss"] = asdict(loss)
    return loop.result(), record
