"""What the report is made from: each seed's results, the runs that they form, and the data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, NamedTuple, Self

import pandas as pd

from potflow.structure import Floats

# In the order in which they decide a ranking: forces have far more labels behind them.
LABELS = ("forces", "energy", "stress")
NOT_TESTS = ("train", "validation")

Points = dict[str, dict[str, Floats]]


@dataclass
class RunResult:
    """Of one seed. `read_points` gives parity.npz by label and part, which is too large to hold."""

    name: str
    seed: int
    dataset: str
    metrics: dict[str, dict[str, float]]
    provenance: dict[str, Any]
    history: pd.DataFrame
    read_points: Callable[[], Points]
    breakdown: dict[str, dict[str, Any]]
    sweep: str | None = None
    swept: dict[str, Any] = field(default_factory=dict)
    started_from: str | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.provenance["config"]["runs"][self.name])

    @property
    def trained(self) -> bool:
        return bool(self.settings["training"]["steps"])


@dataclass
class DatasetResult:
    """`collections` has decoding's counts for each set. What no job has made yet is None."""

    name: str
    collections: dict[str, dict[str, Any]]
    split: dict[str, dict[str, int]] | None
    dress: dict[str, Any] | None


class Missing(NamedTuple):
    """A seed of a run, or a dataset, that has no results. With no `cause`, nothing has failed."""

    name: str
    seed: int | None
    cause: str | None


class Spread(NamedTuple):
    """Over seeds. `std` is the sample standard deviation, which one seed does not have."""

    mean: float
    std: float | None

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Self | None:
        if not (known := [value for value in values if value is not None]):
            return None
        return cls(fmean(known), stdev(known) if len(known) > 1 else None)


@dataclass(eq=False)
class Run:
    """The finished seeds of a run. They share their data and settings, which `first` tells."""

    seeds: list[RunResult]

    @property
    def first(self) -> RunResult:
        return self.seeds[0]

    @property
    def name(self) -> str:
        return self.first.name

    @property
    def parts(self) -> list[str]:
        """Those with a prediction."""
        return [part for part, metrics in self.first.metrics.items() if metrics["structures"]]

    @property
    def labels(self) -> list[str]:
        parts = self.first.metrics.values()
        return [label for label in LABELS if any(f"{label}_mae" in own for own in parts)]

    @property
    def tests(self) -> list[str]:
        return [part for part in self.parts if part not in NOT_TESTS]

    @property
    def headline_parts(self) -> list[str]:
        """The parts that say most about new data: the tests, else validation, else training."""
        return self.tests or self.parts[-1:]

    @property
    def train_size(self) -> int | None:
        return self.count("train") if self.first.trained else None

    @property
    def seconds(self) -> Spread | None:
        return Spread.of(sum(s.provenance["seconds"].values()) for s in self.seeds if s.trained)

    def count(self, part: str, key: str = "structures") -> int:
        return int(self.first.metrics.get(part, {}).get(key, 0))

    def error(self, part: str, key: str) -> Spread | None:
        return Spread.of(seed.metrics.get(part, {}).get(key) for seed in self.seeds)


def runs_of(results: Sequence[RunResult]) -> list[Run]:
    runs: dict[str, Run] = {}
    for result in results:
        runs.setdefault(result.name, Run([])).seeds.append(result)
    return list(runs.values())
