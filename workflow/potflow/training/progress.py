"""Shows how training goes: a bar on a terminal, plain lines elsewhere, and TensorBoard's files."""

import logging
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf
from tqdm import tqdm

_log = logging.getLogger("potflow")


class Progress:
    def __init__(self, name: str, start: int, steps: int, tensorboard: Path) -> None:
        self._name, self._steps = name, steps
        self._since = (start, time.perf_counter())
        self._writer = tf.summary.create_file_writer(str(tensorboard))
        self._bar = tqdm(
            desc=name, initial=start, total=steps, unit="step", disable=None, dynamic_ncols=True
        )

    def advance(self) -> None:
        self._bar.update()

    def record(self, row: Mapping[str, float]) -> None:
        step = int(row["step"])
        with self._writer.as_default(step):
            for name in row.keys() - {"step", "seconds"}:
                tf.summary.scalar(name, row[name])
        self._writer.flush()

        (then_step, then), now = self._since, time.perf_counter()
        self._since = (step, now)
        rate = (step - then_step) / (now - then)
        errors = f"loss {row['train_loss']:.4g}"
        if "validation_energy_mae" in row:
            errors += f", validation MAE {1000 * row['validation_energy_mae']:.1f} meV"
        if "validation_forces_mae" in row:
            errors += f", forces {1000 * row['validation_forces_mae']:.1f} meV/Å"
        left = tqdm.format_interval((self._steps - step) / rate)
        line = f"{self._name}: step {step}/{self._steps}, {errors}, {rate:.1f} steps/s, {left} left"
        _log.info(line)
        if self._bar.disable:
            print(line, file=sys.stderr, flush=True)
        else:
            self._bar.set_postfix_str(errors)

    def close(self) -> None:
        self._bar.close()
        self._writer.close()
