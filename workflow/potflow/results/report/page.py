"""Fills the page's templates."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
from ase.units import GPa, Hartree
from markupsafe import Markup

from potflow import __version__
from potflow.files import staged
from potflow.results import display, timing
from potflow.results.ranking import rank
from potflow.results.report import comparisons, figures
from potflow.results.report.cards import card_of
from potflow.results.study import LABELS, DatasetResult, Missing, RunResult, runs_of

_HERE = Path(__file__).parent
# So many of each dataset's best runs are in sight, have fine plots, and are always printed.
_DETAILED_RUNS = 5


def write_report(
    path: Path,
    results: Sequence[RunResult],
    datasets: Sequence[DatasetResult],
    warnings: Sequence[str],
    missing: Sequence[Missing] = (),
) -> None:
    rankings = rank(runs_of(results))
    detailed = [run for ranking in rankings for run in ranking.runs[:_DETAILED_RUNS]]
    runs = [run for ranking in rankings for run in ranking.runs]
    template = _environment().get_template("page.html.j2")
    page = template.render(
        rankings=rankings,
        runs=runs,
        detailed=detailed,
        cards={run: card_of(run, run in detailed) for run in runs},
        results=results,
        datasets=datasets,
        warnings=warnings,
        missing=missing,
        causes=_by_cause(missing),
        style=Markup((_HERE / "report.css").read_text(encoding="utf-8")),
        script=Markup((_HERE / "report.js").read_text(encoding="utf-8")),
    )
    with staged(path) as partial:
        # A file's name need not be valid UTF-8.
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")


def _by_cause(missing: Sequence[Missing]) -> dict[str | None, dict[str, list[int]]]:
    """The seeds of each name, failures first. One fault in the data stops many runs."""
    causes: dict[str | None, dict[str, list[int]]] = {}
    for name, seed, cause in sorted(missing, key=lambda entry: entry.cause is None):
        causes.setdefault(cause, {}).setdefault(name, []).extend([] if seed is None else [seed])
    return causes


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "energy": display.energy,
        "spread": display.with_spread,
        "figures": display.figures,
        "duration": display.duration,
        "setting": display.setting,
        "settings": display.settings,
        "gpa": lambda stress: display.figures(stress / GPa),
        "hartree": lambda energy: f"{energy / Hartree:.8f}",
        "grouped": "{:,.0f}".format,
        "percent": "{:.0%}".format,
    }
    environment.globals |= {
        "unit": display.unit,
        "units": display.UNITS,
        "LABELS": LABELS,
        "comparisons": comparisons,
        "figures": figures,
        "timing": timing,
        "version": __version__,
    }
    return environment
