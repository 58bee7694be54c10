"""The plots of one run, with all of its seeds in each, and those of a dataset."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from potflow.results.axes import Axis
from potflow.results.committee import Verdict
from potflow.results.plots import Layer, Plot
from potflow.results.study import Points, Run

COLOURS = ("#1b62a8", "#d55e00", "#11875d", "#aa3377", "#56a9e0", "#b08900", "#5b3fa8", "#7a4a21")
GREY = "#8d99a6"
_PART_COLOURS = {"train": GREY, "validation": "#e8971e"}
_MOST_CURVE_POINTS = 30
# A few errors are zero by chance, and would stretch a logarithmic axis over empty decades.
_LOWEST_QUANTILE = 0.005


def layers_of(run: Run) -> dict[str, Layer]:
    """By part."""
    colours = dict(zip(run.tests, cycle(COLOURS[:1] + COLOURS[2:]))) | _PART_COLOURS
    return {part: Layer(n, part, colours[part]) for n, part in enumerate(run.parts)}


def parity(run: Run, members: Sequence[Points], label: str, cell: float) -> list[Plot]:
    """Prediction against reference, above the error, which a good model's diagonal hides."""
    clouds = {
        layer: np.concatenate(own)
        for part, layer in layers_of(run).items()
        if (own := [points[label][part] for points in members if part in points.get(label, {})])
    }
    if not clouds:
        return []
    ends = [(own.min(), own.max()) for own in clouds.values()]
    worst = max(np.abs(np.diff(own)).max() for own in clouds.values())
    x = Axis.around(ends, "Reference" + (" − dress" if label == "energy" else ""), label=label)
    y = Axis.around(ends, "Predicted" + (" − dress" if label == "energy" else ""), label=label)
    above = Plot(f"Parity plot of {label}", x, y, x_ticks=False)
    y = Axis.around([-worst, worst], "Error", label=label)
    below = Plot(f"Error of {label} against its reference", x, y, height=104)
    for layer, points in clouds.items():
        above.cloud(layer, points[:, 0], points[:, 1], cell)
        below.cloud(layer, points[:, 0], points[:, 1] - points[:, 0], cell)
    above.guide([x.low, x.high], [x.low, x.high])
    below.guide([x.low, x.high], [0, 0])
    return [above, below]


def learning_curve(run: Run, detailed: bool) -> Plot | None:
    curves = [
        (layer, own["step"].to_numpy(float), own[column].to_numpy(float))
        for part, layer in layers_of(run).items()
        for own in (seed.history for seed in run.seeds)
        if (column := f"{part}_loss") in own and len(own)
    ]
    if not curves:
        return None
    steps, losses = (np.concatenate([curve[n] for curve in curves]) for n in (1, 2))
    x = Axis("Step", 0, 1.03 * max(steps.max(), 1))
    y = Axis.around(losses, "Loss", log=not (losses <= 0).any())
    plot = Plot("Learning curve", x, y, height=326)
    for layer, steps, losses in curves:
        rows = slice(None) if detailed else thinned(len(steps))
        plot.line(layer, steps[rows], losses[rows], "thin")
        if len(steps) == 1:
            plot.point(layer, steps[0], losses[0], None, layer.name)
    return plot


def thinned(count: int) -> list[int]:
    """Evenly spaced rows, with the first and the last."""
    return np.linspace(0, count - 1, min(count, _MOST_CURVE_POINTS)).round().astype(int).tolist()


def calibration(run: Run, verdicts: Sequence[Verdict], cell: float) -> Plot | None:
    """Error against spread, for verdicts on one label."""
    if not (verdicts := [verdict for verdict in verdicts if verdict.rms_spread]):
        return None
    label = "energy_per_atom" if verdicts[0].per_atom else verdicts[0].label
    x = _logarithmic([verdict.spreads for verdict in verdicts], "Spread", label)
    y = _logarithmic([verdict.errors for verdict in verdicts], "Error of the mean", label)
    plot, layers = Plot(f"Error against spread of {verdicts[0].label}", x, y), layers_of(run)
    for verdict in verdicts:
        plot.cloud(layers[verdict.part], verdict.spreads, verdict.errors, cell)
    plot.guide([x.low, x.high], [x.low, x.high])
    for style in ("halo", "line"):
        for verdict in verdicts:
            spreads, errors = verdict.trend().T
            plot.line(layers[verdict.part], spreads, errors, style)
    return plot


def _logarithmic(values: Sequence[Any], title: str, label: str) -> Axis:
    positive = [own[own > 0] for own in values if own.any()]
    ends = [np.quantile(own, [_LOWEST_QUANTILE, 1]) for own in positive]
    return Axis.around(ends, title, log=True, label=label)


def residuals(histogram: Mapping[str, Any]) -> Plot:
    x = Axis.around(histogram["edges"], "Reference − dress", label="energy")
    y = Axis("Structures", 0, 1.05 * max(histogram["counts"]))
    plot = Plot("Histogram of what the dress leaves", x, y, height=170)
    plot.bars(Layer(0, "train", COLOURS[0]), histogram["edges"], histogram["counts"])
    return plot
