"""A trace of some steps, for TensorBoard's profile tab."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import tensorflow as tf

from potflow.errors import PotflowError, note


class Profiler:
    """Traces from the first of `steps` to the last. A run that resumes among them traces the rest.

    Where one call runs several steps, it is told the first before and the last after.
    """

    def __init__(self, steps: Sequence[int] | None, folder: Path) -> None:
        self._steps, self._folder = steps, folder
        self._traced: list[int] = []
        self._mark = ExitStack()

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
        # `step_num` and `_r` are what the profile's tools know a step by.
        self._mark.enter_context(tf.profiler.experimental.Trace("train", step_num=step, _r=1))

    def after_step(self, step: int) -> None:
        self._mark.close()
        if self._steps and self._traced:
            self._traced.append(step)
            if step >= self._steps[1]:
                self.close()

    def close(self) -> None:
        """Write what has been traced, if anything has."""
        self._mark.close()
        traced, self._traced = self._traced, []
        if traced:
            tf.profiler.experimental.stop()
            note(
                f"steps {traced[0]} to {traced[-1]} are traced. To see them: "
                f"pip install xprof; tensorboard --logdir {self._folder}"
            )
