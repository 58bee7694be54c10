"""Finds the step of a trajectory in the logs beside it.

They are paired by the energy, which both give to ten decimals. Names would not do: a project's
name is often reused, a restart may log to another file, and an optimiser tries more points than
it keeps.
"""

from array import array
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from potflow.io.formats.cp2k.log import Evaluation, evaluations_of
from potflow.io.formats.cp2k.steps import Cursor
from potflow.io.member import Kept
from potflow.structure import Floats

_ROUNDING = 6e-11  # Hartree
_MOST_ALIKE = 4
_MOST_OPEN = 8


class History:
    """The evaluations of a folder's MD and optimisation logs. Add them all, then look up."""

    def __init__(self, logs: Sequence[Kept]) -> None:
        self.logs = logs
        self.used: set[int] = set()
        self._rows = array("d")
        self._cursors: dict[int, Cursor[Evaluation]] = {}

    def add(self, log: int, number: int, evaluation: Evaluation) -> None:
        if evaluation.energy is not None and np.isfinite(evaluation.energy):
            step = -1 if evaluation.step is None else evaluation.step
            self._rows.extend((evaluation.energy, step, log, number))

    @cached_property
    def _table(self) -> tuple[Floats, NDArray[np.int64]]:
        rows = np.frombuffer(self._rows).reshape(-1, 4)
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        return rows[:, 0].copy(), rows[:, 1:].astype(np.int64)

    def places(self, step: int, energy: float) -> list[tuple[int, int]]:
        """Each log and evaluation that may be this step. Those that say so rule out the rest."""
        energies, rows = self._table
        margin = _ROUNDING + 4 * np.spacing(abs(energy))
        start, end = np.searchsorted(energies, (energy - margin, energy + margin))
        near = rows[start:end]
        for wanted in (step, -1):
            if len(found := near[near[:, 0] == wanted]):
                return sorted((log, number) for _, log, number in found[:_MOST_ALIKE].tolist())
        return []

    def evaluation(self, log: int, number: int) -> Evaluation:
        self.used.add(log)
        if log not in self._cursors:
            if len(self._cursors) >= _MOST_OPEN:
                self._cursors.pop(next(iter(self._cursors))).close()
            self._cursors[log] = Cursor(self.logs[log], evaluations_of)
        return self._cursors[log][number]

    def close(self) -> None:
        while self._cursors:
            self._cursors.popitem()[1].close()


def agree(evaluations: Sequence[Evaluation]) -> bool:
    """Whether they are one structure computed again, and not two that share an energy."""
    for name, tolerance in (("forces", 2e-5), ("pressure", 1e-3)):
        tables = [table for one in evaluations if (table := getattr(one, name)) is not None]
        for table in tables[1:]:
            if table.shape != tables[0].shape or not np.allclose(table, tables[0], 1e-3, tolerance):
                return False
    return True
