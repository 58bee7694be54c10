"""The report's figures, each as a data address that a page can hold."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from potflow.structure import Floats

_TRAIN, _VALIDATION = "#9aa5b1", "#e08a1e"
_TESTS = ("#1b62a8", "#2a9062", "#a23b8c", "#b5382f")
_QUANTITIES = {"energy": "− dress (eV)", "forces": "force (eV/Å)", "stress": "stress (eV/Å³)"}


def _axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.6, 3.7), dpi=150, layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _embedded(figure: Figure) -> str:
    # Pixels, not vectors: the size of the page then does not grow with the data.
    image = io.BytesIO()
    figure.savefig(image, format="png", metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def parity_plot(points: Mapping[str, Floats], label: str) -> str:
    """`points` has (n, 2) for each part: reference and prediction. Energies are less the dress."""
    figure, axes = _axes(f"Reference {_QUANTITIES[label]}", f"Predicted {_QUANTITIES[label]}")
    size = 2 if sum(map(len, points.values())) > 2000 else 4
    tests = [part for part in points if part not in ("train", "validation")]
    colours = {part: _TESTS[n % len(_TESTS)] for n, part in enumerate(tests)}
    colours |= {"train": _TRAIN, "validation": _VALIDATION}
    for part, xy in points.items():
        axes.plot(*xy.T, "o", markersize=size, markeredgewidth=0, color=colours[part], label=part)
    limits = [*axes.get_xlim(), *axes.get_ylim()]
    span = (min(limits), max(limits))
    axes.plot(span, span, color="black", linewidth=0.6)
    axes.set(xlim=span, ylim=span)
    axes.legend(frameon=False, loc="upper left", markerscale=6 / size)
    return _embedded(figure)


def learning_curve(history: pd.DataFrame) -> str:
    figure, axes = _axes("Step", "Loss")
    axes.plot(history["step"], history["train_loss"], ".-", color=_TRAIN, label="train")
    if "validation_loss" in history:
        loss = history["validation_loss"]
        axes.plot(history["step"], loss, ".-", color=_VALIDATION, label="validation")
    if (history["train_loss"] > 0).all():
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend(frameon=False, loc="upper right")
    return _embedded(figure)


def residual_histogram(histogram: Mapping[str, Any]) -> str:
    figure, axes = _axes("Reference − dress (eV)", "Training structures")
    axes.stairs(np.array(histogram["counts"]), histogram["edges"], fill=True, color=_TESTS[0])
    return _embedded(figure)
