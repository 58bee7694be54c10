"""The plots that set the runs of one dataset side by side."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from potflow.results.axes import Axis
from potflow.results.display import settings
from potflow.results.plots import Layer, Plot
from potflow.results.ranking import Ranking
from potflow.results.report.figures import COLOURS, GREY, thinned
from potflow.results.study import Run, Spread
from potflow.structure import Floats

_SIZE = "train_size"


class Comparison(NamedTuple):
    """`plots` is by label. `slopes` is by label too, for the first series if it has a line."""

    part: str
    plots: dict[str, Plot]
    legend: list[Layer]
    slopes: dict[str, float]


def against_size(ranking: Ranking) -> Comparison | None:
    """On the first test part, or else on validation. A line joins runs that differ only in size."""
    part = next(iter(ranking.tests), "validation")
    runs = [run for run in ranking.runs if run.train_size and part in run.parts]
    if len({run.train_size for run in runs}) < 2:
        return None
    series: dict[str, list[Run]] = {}
    for run in runs:
        series.setdefault(_series_of(run), []).append(run)
    layers, plots, slopes = _layers(list(series)), {}, {}
    x = Axis.around([run.count("train") for run in runs], "Training structures", log=True)
    for label in ranking.labels_of(part):
        errors = {run: error for run in runs if (error := run.error(part, f"{label}_mae"))}
        if not errors:
            continue
        y = _error_axis([*map(_ends, errors.values())], part, label)
        plots[label] = plot = Plot(f"Error of {label} against training size", x, y)
        for name, layer in reversed(layers.items()):
            own = sorted(filter(errors.get, series[name]), key=lambda run: run.count("train"))
            sizes, means = [run.count("train") for run in own], [errors[run].mean for run in own]
            plot.line(layer, sizes, means)
            for run, size in zip(own, sizes, strict=True):
                plot.point(layer, size, errors[run].mean, errors[run].std, run.name)
            if layer.key == 0 and len(set(sizes)) > 1 and min(means) > 0:
                slopes[label] = float(np.polyfit(np.log(sizes), np.log(means), 1)[0])
    return Comparison(part, plots, list(dict.fromkeys(layers.values())), slopes)


def against_time(ranking: Ranking) -> Comparison | None:
    """Validation error as training goes on, and that of each finished model."""
    times = {run: run.seconds.mean for run in ranking.ranked if run.seconds and run.seconds.mean}
    if not times:
        return None
    layers, plots = _layers([run.name for run in times]), {}
    for label in ranking.labels_of("validation"):
        errors = {run: error for run in times if (error := run.error("validation", f"{label}_mae"))}
        if not errors:
            continue
        curves = {run: _curve(run, label) for run in errors}
        passed = np.concatenate([np.empty((0, 2)), *curves.values()])
        x = Axis.around([*times.values(), *passed[:, 0]], "Training time (s)", log=True)
        y = _error_axis([*map(_ends, errors.values()), passed[:, 1]], "validation", label)
        plots[label] = plot = Plot(f"Error of {label} against training time", x, y)
        for run in reversed(errors):
            plot.line(layers[run.name], curves[run][:, 0], curves[run][:, 1], "thin")
        for run, error in reversed(errors.items()):
            plot.point(layers[run.name], times[run], error.mean, error.std, run.name)
    return Comparison("validation", plots, list(dict.fromkeys(layers.values())), {})


def _series_of(run: Run) -> str:
    if _SIZE not in run.first.swept:
        return run.name
    others = settings({key: value for key, value in run.first.swept.items() if key != _SIZE})
    return f"{run.first.sweep} ({others})" if others else str(run.first.sweep)


def _layers(names: list[str]) -> dict[str, Layer]:
    """The first, which are the best, each have a colour. The rest share one layer."""
    count = len(names) if len(names) <= len(COLOURS) else len(COLOURS) - 2
    rest = Layer(count, f"the other {len(names) - count}", GREY)
    return {name: Layer(n, name, COLOURS[n]) if n < count else rest for n, name in enumerate(names)}


def _ends(error: Spread) -> Floats:
    # A bar that reaches nearly to zero would take the whole of a logarithmic axis.
    mean, bar = error.mean, error.std or 0
    return np.array([max(mean - bar, mean / 3), mean + bar])


def _error_axis(values: list[Floats], part: str, label: str) -> Axis:
    title = f"{'Validation' if part == 'validation' else 'Test'} MAE"
    return Axis.around(np.concatenate([[], *values]), title, log=True, label=label)


def _curve(run: Run, label: str) -> Floats:
    """(rows, 2): seconds and error, as means over the seeds at the steps that they all reached."""
    columns = ["seconds", f"validation_{label}_mae"]
    if not all(set(columns) <= set(seed.history) for seed in run.seeds):
        return np.empty((0, 2))
    steps = pd.concat([seed.history for seed in run.seeds]).groupby("step")
    means = steps[columns].mean()[steps.size() == len(run.seeds)].to_numpy(float)
    return means[thinned(len(means))]
