"""One self-contained page, and one table, for all runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from ase.units import GPa, Hartree

from potflow import __version__
from potflow.files import staged
from potflow.results import plots, timing
from potflow.structure import Floats
from potflow.units import KCAL_PER_MOL


@dataclass
class RunResult:
    name: str
    seed: int
    dataset: str
    metrics: dict[str, dict[str, float]]
    provenance: dict[str, Any]
    history: pd.DataFrame
    parity: dict[str, dict[str, Floats]]  # by label, then by part
    breakdown: dict[str, dict[str, Any]]

    @property
    def headline_parts(self) -> list[str]:
        """The parts that say most about new data: the tests, else validation, else training."""
        scored = [part for part, metrics in self.metrics.items() if metrics["structures"]]
        return [part for part in scored if part not in ("train", "validation")] or scored[-1:]


@dataclass
class DatasetResult:
    """`collections` has decoding's counts for the source and for each ready-made set."""

    name: str
    collections: dict[str, dict[str, Any]]
    split: dict[str, dict[str, int]]
    dress: dict[str, Any]


def write_summary(path: Path, runs: Sequence[RunResult]) -> None:
    rows = [
        {"run": run.name, "seed": run.seed, "part": part, "dataset": run.dataset, **metrics}
        for run in runs
        for part, metrics in run.metrics.items()
    ]
    table = pd.DataFrame(rows, columns=None if rows else ["run", "seed", "part", "dataset"])
    with staged(path) as partial:
        table.to_csv(partial, index=False)


def write_report(
    path: Path,
    runs: Sequence[RunResult],
    datasets: Sequence[DatasetResult],
    warnings: Sequence[str],
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "mev": lambda energy: _figures(1000 * energy),
        "kcal": lambda energy: _figures(energy / KCAL_PER_MOL),
        "gpa": lambda stress: _figures(stress / GPa),
        "hartree": lambda energy: f"{energy / Hartree:.8f}",
        "grouped": "{:,}".format,
        "settings": _settings,
    }
    page = environment.get_template("report.html.j2").render(
        labels={label for run in runs for label in run.parity},
        runs=runs,
        datasets=datasets,
        warnings=warnings,
        plots=plots,
        timing=timing,
        version=__version__,
    )
    with staged(path) as partial:
        partial.write_text(page, encoding="utf-8")


def _figures(value: float) -> str:
    """Three significant figures, or all of those before the point."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in settings.items() if value is not None)
