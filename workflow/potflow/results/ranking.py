"""Orders the runs of each dataset by validation error. No test part has a say."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from potflow.results.study import LABELS, Run, Spread


@dataclass
class Ranking:
    """Of one dataset. `label` is the one whose mean absolute error orders `ranked`."""

    dataset: str
    label: str | None
    ranked: list[Run]
    unranked: list[Run]

    @property
    def runs(self) -> list[Run]:
        return self.ranked + self.unranked

    @property
    def leader(self) -> Run | None:
        """The run to use, if validation can tell or there is no other."""
        return self.runs[0] if self.ranked or len(self.runs) == 1 else None

    @property
    def tests(self) -> list[str]:
        return list(dict.fromkeys(part for run in self.runs for part in run.tests))

    @property
    def swept(self) -> list[str]:
        return list(dict.fromkeys(key for run in self.runs for key in run.first.swept))

    @property
    def rival(self) -> Run | None:
        """The second run, if the seeds differ by more than it trails the first."""
        if len(self.ranked) < 2:
            return None
        first, second = map(self.error_of, self.ranked[:2])
        noise = math.hypot(first.std or 0, second.std or 0)
        return self.ranked[1] if abs(second.mean - first.mean) <= noise else None

    def labels_of(self, part: str) -> list[str]:
        return [x for x in LABELS if any(run.error(part, f"{x}_mae") for run in self.runs)]

    def error_of(self, run: Run) -> Spread:
        error = run.error("validation", f"{self.label}_mae")
        assert error
        return error


def rank(runs: Sequence[Run]) -> list[Ranking]:
    datasets = dict.fromkeys(run.first.dataset for run in runs)
    return [_ranking(name, [r for r in runs if r.first.dataset == name]) for name in datasets]


def _ranking(dataset: str, runs: list[Run]) -> Ranking:
    ranking = Ranking(dataset, None, [], runs)
    if labels := ranking.labels_of("validation"):
        ranking.label = labels[0]
        scored = [run for run in runs if run.error("validation", f"{labels[0]}_mae")]
        # A model that lacks an element skips structures, and must not win by that.
        ranking.ranked = sorted(
            scored, key=lambda run: (-run.count("validation"), ranking.error_of(run).mean)
        )
        ranking.unranked = [run for run in runs if run not in scored]
    return ranking
