"""A trace of some steps, for TensorBoard's profile tab."""

from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from potflow.errors import PotflowError, note, warn


class Profiler:
    """Traces from the first of `steps` to the last. A run that resumes among them traces the rest.

    Steps that run in one call are traced whole, and marked as the first of them.
    """

    def __init__(self, steps: Sequence[int] | None, folder: Path) -> None:
        self._steps, self._folder = steps, folder
        self._traced: list[int] = []
        self._mark: tf.profiler.experimental.Trace | None = None
        self._used = False

    def before_step(self, step: int) -> None:
        if not (self._steps and self._steps[0] <= step <= self._steps[1]):
            return
        if not self._traced:
            try:
                tf.profiler.experimental.start(str(self._folder))
            except tf.errors.AlreadyExistsError:
                raise PotflowError(
                    "`profile_steps`: another TensorFlow profiler is running in this process. "
                    "Stop it, or remove the setting."
                ) from None
        self._traced.append(step)
        self._used = True
        if self._mark is None:
            # `step_num` and `_r` are what the profile's tools know a step by.
            self._mark = tf.profiler.experimental.Trace("train", step_num=step, _r=1).__enter__()

    def after_step(self, step: int) -> None:
        self._end_mark()
        if self._steps and step >= self._steps[1]:
            self.close()

    def warn_if_unused(self) -> None:
        if self._steps and not self._used:
            warn(
                f"`profile_steps: {list(self._steps)}`: none of these steps was run, so there is "
                "no trace. Name steps that are still to come."
            )

    def close(self) -> None:
        """Write what has been traced, if anything has."""
        self._end_mark()
        traced, self._traced = self._traced, []
        if traced:
            tf.profiler.experimental.stop()
            note(
                f"steps {traced[0]} to {traced[-1]} are traced. To see them: "
                f"pip install xprof; tensorboard --logdir {self._folder}"
            )

    def _end_mark(self) -> None:
        if self._mark is not None:
            self._mark.__exit__(None, None, None)
            self._mark = None
