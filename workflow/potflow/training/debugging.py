"""Applies a run's `debug` switches while it trains, and takes them back afterwards."""

import logging
import os
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from types import TracebackType
from typing import Self

import tensorflow as tf

from potflow.config.debugging import Debugging
from potflow.errors import PotflowError, note, warn
from potflow.training.numerics import checked_numerics, culprit_of
from potflow.training.profiling import Profiler

# Python's levels for TensorFlow's 0 to 3.
_LOG_LEVELS = (logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)
# TensorFlow's default of 1000 is less than one step's tensors.
_TENSORS_DUMPED = 100_000


class Debugger:
    """Enter it before the step is first called, as operations are watched when they are traced.

    The profile and the dump go below `folder`, where TensorBoard finds them. `device_placement`
    must be set before TensorFlow starts, so `use_devices` applies that one.
    """

    def __init__(self, settings: Debugging, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._profiler = Profiler(settings.profile_steps, folder)
        self._undo = ExitStack()
        self._running: list[int] = []
        self._done: int | None = None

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
            if settings.log_level is not None:
                undo.callback(tf.get_logger().setLevel, tf.get_logger().level)
                _set_log_level(settings.log_level)
            # First, as the dump passes no outputs on to a watcher that comes after it.
            if settings.check_numerics:
                undo.enter_context(checked_numerics())
            if settings.dump:
                self._start_dump()
                undo.callback(tf.debugging.experimental.disable_dump_debug_info)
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
        if error is None:
            self._profiler.warn_if_unused()
        elif self._settings.check_numerics and (culprit := culprit_of(error)):
            logging.getLogger("potflow").info(str(error))
            raise PotflowError(
                f"{self._where()}: `check_numerics` found NaN or infinity in {culprit}. "
                "Mend that code, or check the batch's structures and lower `learning_rate`."
            ) from error

    def before_step(self, step: int) -> None:
        """`step` counts from 1. Steps that run in one call are all announced before it."""
        self._running.append(step)
        self._profiler.before_step(step)

    def after_step(self, step: int) -> None:
        self._running, self._done = [], step
        self._profiler.after_step(step)

    def _where(self) -> str:
        match self._running:
            case [step]:
                return f"step {step}"
            case [first, *_, last]:
                return f"steps {first} to {last}"
        return f"after step {self._done}" if self._done else "before the first step"

    def _start_dump(self) -> None:
        # A new one each time: TensorBoard reads only a folder with one dump in it, and TensorFlow
        # crashes if a process dumps to the same folder twice.
        folder = self._folder / "dumps" / datetime.now().strftime("%Y-%m-%d-%H%M%S.%f")
        folder.mkdir(parents=True)
        tf.debugging.experimental.enable_dump_debug_info(
            str(folder), "FULL_HEALTH", _TENSORS_DUMPED
        )
        note(f"the debugger's dump is being written. To see it: tensorboard --logdir {folder}")


def _set_log_level(level: int) -> None:
    tf.get_logger().setLevel(_LOG_LEVELS[level])
    # The workflow starts its jobs with this variable set.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != str(level):
        warn(
            f"`log_level: {level}` reaches only TensorFlow's Python part, as the rest is loaded "
            f"already. Start Python with TF_CPP_MIN_LOG_LEVEL={level}."
        )
