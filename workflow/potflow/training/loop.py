"""The training loop."""

from contextlib import closing
from pathlib import Path

import numpy as np

from potflow.config import Training
from potflow.data.batches import Batch, Part
from potflow.data.schedules import Shuffled
from potflow.errors import PotflowError
from potflow.models.feed import Feed
from potflow.models.potential import Potential, Weights
from potflow.training import recipe
from potflow.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from potflow.training.losses import Loss
from potflow.training.progress import Progress
from potflow.training.state import RunState
from potflow.training.step import Step
from potflow.training.validation import Validator

_STEPS_PER_ROW = 500
_FEWEST_ROWS, _MOST_ROWS = 20, 200


def history_steps(steps: int) -> set[int]:
    """The steps after which the run is validated and its history gains a row."""
    rows = min(max(steps // _STEPS_PER_ROW, _FEWEST_ROWS), _MOST_ROWS, steps)
    return {steps * row // rows for row in range(1, rows + 1)}


class Loop:
    """Trains `potential`, going on from the newest checkpoint in `checkpoints` if there is one."""

    def __init__(
        self,
        potential: Potential,
        loss: Loss,
        train: Part,
        validation: Part | None,
        training: Training,
        seed: int,
        checkpoints: Path,
    ) -> None:
        self._training, self._checkpoints = training, checkpoints
        self._step = Step(potential, loss, recipe.make_optimizer(training))
        self._schedule = Shuffled(train, training.batch_size, training.steps, seed)
        self._validate = Validator(self._step.average, validation, loss) if validation else None
        self._best: Weights = {}
        self._shapes: set[tuple[int, int]] = set()
        self.state = RunState()
        if checkpoint := load_checkpoint(checkpoints):
            self._restore(checkpoint)

    @property
    def finished(self) -> bool:
        return self.state.step >= self._training.steps

    def run(self, progress: Progress) -> None:
        state, training = self.state, self._training
        if state.step:
            state.resumed_from.append(state.step)
        rows = history_steps(training.steps)
        feed = Feed(self._schedule, self._step.potential.dress)
        with closing(feed.batches(state.step)) as batches:
            while not self.finished:
                with state.timing("waiting_for_data"):
                    batch = next(batches)
                self._advance(batch)
                progress.advance()
                if state.step in rows:
                    with state.timing("validating"):
                        progress.record(self._add_row())
                if state.step % training.checkpoint_steps == 0 or self.finished:
                    with state.timing("saving"):
                        save_checkpoint(self._checkpoints, self._checkpoint())

    def result(self) -> Potential:
        """The averaged weights: the best on the validation part or, without one, the last."""
        potential = self._step.average.copy()
        if self._best:
            potential.set_weights(self._best)
        return potential

    def _advance(self, batch: Batch) -> None:
        state = self.state
        shape = (batch.species.shape[0], batch.first.shape[0])
        compiling = shape not in self._shapes
        self._shapes.add(shape)
        rate = recipe.learning_rate(self._training, state.step)
        decay = recipe.average_decay(self._training, state.step)
        with state.timing("compiling" if compiling else "computing"):
            loss_and_norm = self._step.run(batch, np.float32(rate), np.float32(decay)).numpy()
        if not np.isfinite(loss_and_norm).all():
            raise self._diverged()
        state.step += 1
        state.compiling_steps += compiling
        state.losses_since_row += float(loss_and_norm[0])

    def _diverged(self) -> PotflowError:
        rows, _ = self._schedule[self.state.step]
        ids = [name.decode() for name in self._schedule.part.cache.catalogue.ids[rows[:3]]]
        return PotflowError(
            f"the loss or its gradient is not finite at step {self.state.step + 1}, in the batch "
            f"that starts with {', '.join(ids)}. Lower `learning_rate`, and check the labels. "
            f"Earlier checkpoints stay in {self._checkpoints}."
        )

    def _not_finite(self, what: str) -> PotflowError:
        return PotflowError(
            f"{what} is not finite at step {self.state.step}. Lower `learning_rate`. "
            f"Earlier checkpoints stay in {self._checkpoints}."
        )

    def _add_row(self) -> dict[str, float]:
        state = self.state
        steps = state.step - (state.history[-1]["step"] if state.history else 0)
        row = {
            "step": state.step,
            "seconds": sum(state.seconds.values()),
            "train_loss": state.losses_since_row / steps,
        }
        if self._validate:
            row |= self._validate()
            if not np.isfinite(row["validation_loss"]):
                raise self._not_finite("the validation loss")
            if state.best_loss is None or row["validation_loss"] < state.best_loss:
                state.best_step, state.best_loss = state.step, row["validation_loss"]
                self._best = self._step.average.get_weights()
        row["learning_rate"] = recipe.learning_rate(self._training, state.step - 1)
        state.history.append(row)
        state.losses_since_row = 0.0
        return row

    def _checkpoint(self) -> Checkpoint:
        slots = self._step.optimizer.variables
        arrays = {
            "weights": self._step.potential.get_weights(),
            "average": self._step.average.get_weights(),
            "best": self._best,
            "optimizer": {str(number): slot.numpy() for number, slot in enumerate(slots)},
        }
        # A step's loss comes before its update, so it does not show that the update went wrong.
        if not all(np.isfinite(a).all() for group in arrays.values() for a in group.values()):
            raise self._not_finite("a weight or the optimizer's state")
        return Checkpoint(self.state, arrays)

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.state, arrays = checkpoint.state, checkpoint.arrays
        self._step.potential.set_weights(arrays["weights"])
        self._step.average.set_weights(arrays["average"])
        self._best = arrays.get("best", {})
        for number, slot in enumerate(self._step.optimizer.variables):
            slot.assign(arrays["optimizer"][str(number)])
