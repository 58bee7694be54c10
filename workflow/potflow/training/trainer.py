"""The trainer's public face. docs/trainer.md describes it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from ase import Atoms

from potflow import allocation
from potflow.config import PARTS, Model
from potflow.errors import PotflowError
from potflow.models.adapting import adapted
from potflow.models.network import Network
from potflow.models.potential import Potential, Weights
from potflow.networks import RECOMMENDED
from potflow.structure import Structure
from potflow.training.arguments import check_count, checked_setup
from potflow.training.cluster import find_cluster
from potflow.training.devices import use_devices
from potflow.training.driver import Driver
from potflow.training.inference import Inference
from potflow.training.keeper import check_network
from potflow.training.learner import check_weights
from potflow.training.objective import LossFn, OwnLoss, PenaltyFn
from potflow.training.pace import Goal
from potflow.training.run_folder import RunFolder
from potflow.training.sources import part_of
from potflow.training.tasks import Tasks, Update
from potflow.training.team import Team

Place = str | os.PathLike[str]
Own = TypeVar("Own")


class Trainer:
    """Trains a potential, on one device or many, and goes on exactly where it was stopped.

    `model` is a network's name, a dict like the config's `model`, your own Network class, or the
    Path of a model whose settings to take.
    `folder` gets checkpoints and TensorBoard's files. `training` takes every setting of the
    config's `training`; its `optimizer` may also be a Keras optimizer, or a function that
    makes one.

    Wherever a method takes `params`, leaving it out means the current weights.
    """

    def __init__(
        self,
        model: str | Mapping[str, Any] | Model | type[Network] | os.PathLike[str] = RECOMMENDED,
        folder: Place | RunFolder | None = None,
        *,
        loss_fn: LossFn | None = None,
        penalty_fn: PenaltyFn | None = None,
        batch_per_device: int | None = None,
        seed: int = 0,
        dress: Any = "auto",
        log_file: Place | None = None,
        **training: Any,
    ) -> None:
        if batch_per_device is not None and training.get("batch_size") is not None:
            raise PotflowError("Trainer: give `batch_size` or `batch_per_device`, not both.")
        setup = checked_setup(model, seed, dress, loss_fn, penalty_fn, training)
        devices = use_devices(setup.training, allocation.cores())
        team = Team(devices.names, find_cluster(), setup.training.worker_timeout)
        if setup.optimizer:
            setup.optimizer.prepare()
        if batch_per_device is not None:
            size = team.size * check_count("batch_per_device", batch_per_device)
            setup = replace(setup, training=setup.training.model_copy(update={"batch_size": size}))
        if not (folder is None or isinstance(folder, RunFolder)):
            folder = RunFolder.at(Path(folder))
        log = None if log_file is None else Path(log_file).absolute()
        self._driver = Driver(setup, team, Tasks(self), folder, log)
        self._data, self._learner = self._driver.data, self._driver.learner
        self._keeper, self._setup = self._driver.keeper, setup
        self._inference = Inference(self._learner, devices.names[0])

    def set_dataset(self, data: Any, stage: str = "train") -> None:
        """`data` is what `potflow.read` takes or gives, or the folder of a workflow's cache."""
        self._data.set(data, stage)

    def set_datasets(self, data: Any, train_ratio: float = 0.8, val_ratio: float = 0.1) -> None:
        """Split `data` at random into all three stages. The test gets the rest."""
        self._data.split(data, train_ratio, val_ratio)

    def set_loader(self, loader: Sequence[Any], stage: str = "train") -> None:
        """`loader[n]` gives batch n as any data. Training asks for it anew each time."""
        self._data.set_loader(loader, stage)

    def set_batches_per_epoch(self, batches: int | None) -> None:
        """With None, an epoch is again one pass through the data."""
        batches = None if batches is None else check_count("batches", batches)
        self._data.set_epoch_length(batches, by_task=self._driver.is_training)

    def train(self, *, epochs: int | None = None, steps: int | None = None) -> None:
        """Until so many are done since the run began; by default, as the settings say."""
        if epochs is None:
            steps = self._driver.planned_steps() if steps is None else steps
            self._driver.train(Goal(check_count("steps", steps)))
        elif steps is None:
            self._driver.train(Goal(check_count("epochs", epochs), by_epochs=True))
        else:
            raise PotflowError("train: give `epochs` or `steps`, not both.")

    def update_with_samples(self, samples: Any, learning_rate: float | None = None) -> Update:
        """One extra update, on a training batch in which `samples` replace as many structures."""
        if learning_rate is not None and not learning_rate > 0:
            raise PotflowError(f"`learning_rate` must be above 0, not {learning_rate!r}.")
        return self._driver.update_with_samples(samples, learning_rate)

    def reset_convergence_losses(self) -> None:
        """Forget the validation losses so far, for stopping and for the choice of best weights."""
        if not self._driver.replay.skips("reset_convergence_losses"):
            self._keeper.forget_losses()

    def add_task(self, trigger: str, task: Callable[..., Any]) -> None:
        """Call `task(trainer)` at each `trigger`; for those of a batch, `task(trainer, update)`."""
        self._driver.tasks.add(trigger, task)

    def print_training_tasks(self) -> None:
        print(self._driver.tasks.outline())

    def checkpoint(self, name: str, state: Own) -> Own:
        """Save `state` with every checkpoint, and restore it in place. Returns it."""
        self._keeper.own.add(name, state)
        return state

    def save_trainer(self, path: Place, *, full: bool = True) -> None:
        """Write a checkpoint to one file. A partial one lacks the optimizer's state."""
        if not (Path(path).exists() and self._driver.replay.skips("save_trainer")):
            self._keeper.save_as(Path(path), full)

    def restore(self, path: Place | None = None) -> bool:
        """Go on from a checkpoint: by default the newest in `folder`. False if that has none."""
        return self._driver.restore(None if path is None else Path(path))

    @property
    def params(self) -> Weights:
        """A copy of the current weights, by name. Setting them sets their average too."""
        return self._learner.get("weights")

    @params.setter
    def params(self, params: Weights) -> None:
        weights = check_weights(params, self.params, "params")
        if not self._driver.replay.skips("params ="):
            self._learner.assign({"weights": weights, "average": weights})

    @property
    def best_params(self) -> Weights:
        """The weights at the validation with the lowest loss; before any, the current ones."""
        return self._best("best_raw", "weights")

    @property
    def best_inference_params(self) -> Weights:
        """The running average of the weights at that point, which is what was validated."""
        return self._best("best", "average")

    def save_energy_params(self, folder: Place, params: Weights | None = None) -> None:
        """Write a model folder, which `potflow.Calculator` and `potflow predict` take."""
        folder, action = Path(folder), "save_energy_params"
        # Saving replaces the folder whole.
        if folder.exists() and (folder.is_file() or _holds_more_than_a_model(folder)):
            raise PotflowError(f"{folder}: exists, and is not just a model. Give a new folder.")
        if self.is_chief and not (folder.exists() and self._driver.replay.skips(action)):
            self._inference.save(folder, params)

    def load_energy_params(self, folder: Place) -> None:
        """Take the weights, elements and dress of a model folder. The optimizer starts anew."""
        saved = Potential.load(Path(folder))
        check_network(saved.settings, self._setup.model, str(folder))
        if not self._driver.replay.skips("load_energy_params"):
            self._learner.adopt(saved)
            self._keeper.forget_losses()

    def start_from(self, folder: Place) -> None:
        """To fine-tune: load a model, add the training data's new elements, and refit the dress."""
        saved = Potential.load(Path(folder))
        check_network(saved.settings, self._setup.model, str(folder))
        if not self._driver.replay.skips("start_from"):
            potential = adapted(saved, self._data["train"], self._data.dress(), str(folder))
            if not (self._setup.loss_fn or self._setup.training.energy_weight):
                potential.dress = potential.dress.without_reach()
            self._learner.adopt(potential)
            self._keeper.forget_losses()

    def evaluate(
        self, data: Any = "validation", loss_fn: LossFn | None = None, params: Weights | None = None
    ) -> dict[str, float]:
        """The loss and the mean absolute errors, in eV and Å, on a stage or on any data."""
        part = part_of(self._stage_or(data), self._setup.model.cutoff, [], "evaluate")
        loss = OwnLoss(loss_fn) if loss_fn else self._learner.objective(part)
        return self._inference.scores(part, loss, self._setup.penalty_fn, params)

    def predict(self, data: Any, params: Weights | None = None) -> list[Structure]:
        """The structures of a stage or of any data, with predicted energy, forces and stress."""
        return self._inference.predictions(self._stage_or(data), params)

    def energy_fn(self, atoms: Atoms, params: Weights | None = None) -> float:
        """The total energy in eV."""
        numbers, cell = atoms.numbers.astype("u1"), atoms.cell.array
        given = Structure(atoms.get_chemical_formula(), numbers, atoms.positions, cell, atoms.pbc)
        energy = self.predict(given, params)[0].energy
        assert energy is not None
        return energy

    @property
    def step(self) -> int:
        """How many are done."""
        return self._keeper.state.step

    @property
    def epoch(self) -> int:
        """How many are done."""
        return self._keeper.state.epoch

    @property
    def history(self) -> list[dict[str, float]]:
        """A row for each validation, as in the workflow's history.csv."""
        return [dict(row) for row in self._keeper.state.history]

    @property
    def is_chief(self) -> bool:
        """Whether this is the process that writes. One that is alone is."""
        return self._driver.team.cluster.is_chief

    def _stage_or(self, data: Any) -> Any:
        return self._data[data] if isinstance(data, str) and data in PARTS else data

    def _best(self, group: str, otherwise: str) -> Weights:
        best = self._learner.best.get(group)
        return {k: own.copy() for k, own in best.items()} if best else self._learner.get(otherwise)


def _holds_more_than_a_model(folder: Path) -> bool:
    known = ("model.json", "weights.npz", ".snakemake_timestamp")
    return any(path.name not in known for path in folder.iterdir())
