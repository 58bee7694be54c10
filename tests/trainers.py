"""Small trainers and their data."""

import keras
import numpy as np

import potflow
from potflow.structure import Structure
from toy import TINY, label_of, molecules


def structures(count, seed=0, name="toy", elements=(1, 6, 8)):
    frames = enumerate(molecules(count, seed, elements))
    return [
        Structure(f"{name}@{n}", a.numbers.astype(np.uint8), a.positions, energy=label_of(a))
        for n, a in frames
    ]


TRAIN, VALIDATION = structures(12), structures(4, seed=1, name="held")


def trainer(folder=None, data=TRAIN, validation=None, model=TINY, **settings):
    """With three batches to an epoch."""
    if "batch_per_device" not in settings:
        settings.setdefault("batch_size", 4)
    if "optimizer" not in settings:  # making one starts TensorFlow, which fixes its devices
        settings["optimizer"] = keras.optimizers.SGD(0.01)
    made = potflow.Trainer(model, folder, **settings)
    for stage, given in ("train", data), ("validation", validation):
        if given is not None:
            made.set_dataset(given, stage)
    return made


def updates_of(trainer):
    """A list that gains each update as it is done."""
    updates = []
    trainer.add_task("post_batch", lambda _, update: updates.append(update))
    return updates


def flat(params):
    return np.concatenate([np.ravel(params[name]) for name in sorted(params)])


def without_times(history):
    return [{name: value for name, value in row.items() if name != "seconds"} for row in history]


def saved_steps(folder):
    return sorted(int(path.stem.removeprefix("step-")) for path in folder.rglob("step-*.npz"))
