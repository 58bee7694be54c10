"""All that the page shows of one run, gathered over its seeds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from potflow.results import timing
from potflow.results.committee import Verdict, judge
from potflow.results.plots import Layer, Plot
from potflow.results.report import figures
from potflow.results.study import LABELS, Run, Spread

# The side of a cell of a density plot, in pixels.
_FINE, _COARSE = 2.0, 5.0
_WORST_LISTED = 10


class CommitteeRow(NamedTuple):
    """A verdict without its points. `sampled` says that the part has more atoms than `points`."""

    label: str
    unit: str
    part: str
    points: int
    sampled: bool
    mae: float
    members_mae: float
    spread: float
    error_over_spread: float | None
    correlation: float | None


@dataclass
class Card:
    """Plots are by label."""

    run: Run
    legend: list[Layer]
    parity: dict[str, list[Plot]]
    learning_curve: Plot | None
    committee: list[CommitteeRow]
    calibration: dict[str, Plot]

    def errors_by(self, part: str, table: str) -> dict[str, dict[str, Spread | None]]:
        """The rows of a table of breakdown.json, over the seeds."""
        tables = [seed.breakdown[part][table] for seed in self.run.seeds]
        return {
            name: {key: Spread.of(own.get(name, {}).get(key) for own in tables) for key in row}
            for name, row in tables[0].items()
        }

    def worst(self, part: str, key: str) -> list[tuple[str, float, int]]:
        """Each structure's id, its largest error, and the seed that made it."""
        found = [
            (name, error, seed.seed)
            for seed in self.run.seeds
            for name, error in seed.breakdown[part]["worst"].get(key, {}).items()
        ]
        worst: dict[str, tuple[str, float, int]] = {}
        for entry in sorted(found, key=lambda entry: -entry[1]):
            worst.setdefault(entry[0], entry)
        return list(worst.values())[:_WORST_LISTED]

    def activities(self) -> dict[str, list[timing.Activity | None]]:
        """By name, then for each seed."""
        seeds = [{a.name: a for a in timing.activities_of(s.provenance)} for s in self.run.seeds]
        return {name: [own.get(name) for own in seeds] for seed in seeds for name in seed}

    def advice(self) -> list[timing.Activity]:
        """For each activity that is out of proportion, the seed where it is most so."""
        advised = ([a for a in own if a and a.advice] for own in self.activities().values())
        return [max(own, key=lambda activity: activity.share) for own in advised if own]


def card_of(run: Run, detailed: bool) -> Card:
    """Reads the run's points, and keeps only their pictures: coarse ones, unless `detailed`."""
    members, cell = [seed.read_points() for seed in run.seeds], _FINE if detailed else _COARSE
    verdicts = judge(members)
    by_label = {label: [v for v in verdicts if v.label == label] for label in LABELS}
    return Card(
        run,
        legend=list(figures.layers_of(run).values()),
        parity=_drawn((label, figures.parity(run, members, label, cell)) for label in LABELS),
        learning_curve=figures.learning_curve(run, detailed),
        committee=[_row(verdict, run.first.breakdown[verdict.part]) for verdict in verdicts],
        calibration=_drawn((x, figures.calibration(run, by_label[x], cell)) for x in LABELS),
    )


def _drawn(plots: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {label: plot for label, plot in plots if plot}


def _row(verdict: Verdict, breakdown: Mapping[str, Any]) -> CommitteeRow:
    atoms = sum(element["atoms"] for element in breakdown["elements"].values())
    return CommitteeRow(
        label=verdict.label,
        unit="energy_per_atom" if verdict.per_atom else verdict.label,
        part=verdict.part,
        points=len(verdict.errors),
        sampled=verdict.label == "forces" and len(verdict.errors) < atoms,
        mae=verdict.mae,
        members_mae=verdict.members_mae,
        spread=verdict.rms_spread,
        error_over_spread=verdict.error_over_spread,
        correlation=verdict.correlation,
    )
