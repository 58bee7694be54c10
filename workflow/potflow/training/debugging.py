"""Applies a run's `debug` switches while it trains, and takes them back afterwards."""

from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Self

import tensorflow as tf

from potflow.config.debugging import Debugging
from potflow.training.profiling import Profiler


class Debugger:
    """Enter it before the step is first called, as operations are watched when they are traced.

    The profile and the dump go below `folder`, where TensorBoard finds them.
    """

    def __init__(self, settings: Debugging, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._profiler = Profiler(settings.profile_steps, folder)
        self._undo = ExitStack()

    @property
    def compiled(self) -> bool:
        """Whether XLA may be on. It fuses away the operations that these switches look at."""
        settings = self._settings
        return not (settings.eager or settings.check_numerics or settings.dump)

    def __enter__(self) -> Self:
        settings = self._settings
        with ExitStack() as undo:
            if settings.eager:
                undo.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
                tf.config.run_functions_eagerly(True)
            if settings.device_placement:
                before = tf.debugging.get_log_device_placement()
                undo.callback(tf.debugging.set_log_device_placement, before)
                tf.debugging.set_log_device_placement(True)
            undo.callback(self._profiler.close)
            self._undo = undo.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._undo.close()

    def before_step(self, step: int) -> None:
        """`step` counts from 1."""
        self._profiler.before_step(step)

    def after_step(self, step: int) -> None:
        self._profiler.after_step(step)
