"""Shows how training goes: plain lines, a bar below them on a terminal, and TensorBoard's files."""

import logging
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf
from tqdm import tqdm

_log = logging.getLogger("potflow")


def _has_room_for_a_bar() -> bool:
    try:
        return min(os.get_terminal_size(sys.stderr.fileno())) > 1
    except (OSError, ValueError):  # not a terminal
        return False


class Progress:
    def __init__(self, name: str, start: int, steps: int, tensorboard: Path) -> None:
        self._name, self._steps = name, steps
        self._since = (start, time.perf_counter())
        self._writer = tf.summary.create_file_writer(str(tensorboard))
        self._bar = tqdm(
            desc=name,
            initial=start,
            total=steps,
            unit="step",
            disable=not _has_room_for_a_bar(),
            dynamic_ncols=True,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {n}/{total}, {rate_fmt}, {remaining} left",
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
        self._bar.write(line, file=sys.stderr)
        sys.stderr.flush()

    def close(self) -> None:
        self._bar.close()
        self._writer.close()
