"""Shows how training goes: plain lines, a bar below them on a terminal, and TensorBoard's files."""

import logging
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import tensorflow as tf
from tqdm import tqdm

from potflow.errors import warn

_log = logging.getLogger("potflow")


def _has_room_for_a_bar() -> bool:
    try:
        return min(os.get_terminal_size(sys.stderr.fileno())) > 1
    except (OSError, ValueError):  # not a terminal
        return False


class Progress:
    """A `silent` one shows and writes nothing, for the processes beside the chief."""

    def __init__(
        self,
        name: str,
        start: int,
        steps: int,
        tensorboard: Path | None,
        log_file: Path | None = None,
        silent: bool = False,
    ) -> None:
        self._name, self._steps, self._silent = name, steps, silent
        self._since = (start, time.perf_counter())
        self._tensorboard, self._log_file = (None, None) if silent else (tensorboard, log_file)
        self._writer: Any = None
        self._bar = tqdm(
            desc=name,
            initial=start,
            total=steps,
            unit="step",
            disable=silent or not _has_room_for_a_bar(),
            dynamic_ncols=True,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {n}/{total}, {rate_fmt}, {remaining} left",
        )

    def aim_at(self, steps: int) -> None:
        self._steps = self._bar.total = steps

    def advance(self) -> None:
        self._bar.update()

    def record(self, row: Mapping[str, float]) -> None:
        step = int(row["step"])
        self._summarise(row)
        (then_step, then), now = self._since, time.perf_counter()
        self._since = (step, now)
        rate = (step - then_step) / (now - then)
        errors = f"loss {row['train_loss']:.4g}"
        if "validation_energy_mae" in row:
            errors += f", validation MAE {1000 * row['validation_energy_mae']:.1f} meV"
        if "validation_forces_mae" in row:
            errors += f", forces {1000 * row['validation_forces_mae']:.1f} meV/Å"
        left = tqdm.format_interval((self._steps - step) / rate)
        self.say(f"step {step}/{self._steps}, {errors}, {rate:.1f} steps/s, {left} left")

    def say(self, text: str) -> None:
        if self._silent:
            return
        line = f"{self._name}: {text}"
        _log.info(line)
        self.log(line)
        # A closed terminal must not cost the steps since the last checkpoint.
        with suppress(OSError):
            self._bar.write(line, file=sys.stderr)
            sys.stderr.flush()

    def log(self, line: str) -> None:
        """To the log file alone."""
        if not self._log_file:
            return
        try:
            self._log_file.parent.mkdir(parents=True, exist_ok=True)
            with self._log_file.open("a", encoding="utf-8") as stream:
                print(datetime.now().isoformat(" ", "seconds"), line, file=stream)
        except OSError as error:
            warn(f"{self._log_file}: {error.strerror}, so the log ends here. Check the disk.")
            self._log_file = None

    def close(self) -> None:
        self._bar.close()
        if self._writer:
            with suppress(tf.errors.OpError):  # already told of
                self._writer.close()

    def _summarise(self, row: Mapping[str, float]) -> None:
        if not self._tensorboard:
            return
        try:
            self._writer = self._writer or tf.summary.create_file_writer(str(self._tensorboard))
            with self._writer.as_default(int(row["step"])):
                for name in row.keys() - {"step", "seconds"}:
                    tf.summary.scalar(name, row[name])
            self._writer.flush()
        except tf.errors.OpError:
            warn(f"{self._tensorboard}: cannot be written, so the curves end here. Check the disk.")
            self._tensorboard = None
