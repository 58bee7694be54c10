"""A plot's axis: where a value lies on it, and its round numbers in each unit."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from potflow.results.display import PER, UNITS
from potflow.structure import Floats

_MARGIN = 0.05
_MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    """`label` is a key of `PER` if the values are in eV, so that they follow the page's unit."""

    title: str
    low: float
    high: float
    log: bool = False
    label: str | None = None

    @classmethod
    def around(
        cls, values: ArrayLike, title: str, log: bool = False, label: str | None = None
    ) -> Self:
        """It holds every value that it can show, with a margin."""
        shown = np.asarray(values, dtype=float).ravel()
        shown = shown[np.isfinite(shown) & ((shown > 0) | (not log))]
        scaled = (np.log10(shown) if log else shown) if len(shown) else np.zeros(1)
        low, high = float(scaled.min()), float(scaled.max())
        margin = _MARGIN * (high - low)
        if log:
            return cls(title, 10 ** (low - margin - 0.02), 10 ** (high + margin + 0.02), log, label)
        margin = max(margin, 1e-3 * abs(high), 1e-9)
        return cls(title, low - margin, high + margin, log, label)

    def place(self, values: ArrayLike) -> Floats:
        """From 0 at the low end to 1 at the high end. Not finite for what a logarithm lacks."""
        given = np.asarray(values, dtype=float)
        if not self.log:
            return (given - self.low) / (self.high - self.low)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(given / self.low) / math.log(self.high / self.low)

    def title_in(self, unit: str) -> str:
        return f"{self.title} ({unit}{PER[self.label]})" if self.label else self.title

    def ticks_in(self, unit: str, most: int = _MOST_TICKS) -> list[tuple[float, str]]:
        """Each tick's place and text."""
        factor = UNITS[unit] if self.label else 1.0
        low, high = self.low * factor, self.high * factor
        values = _decades(low, high, most) if self.log else []
        if len(values) < 2:
            locator = MaxNLocator(most - 1, steps=[1, 2, 5, 10])
            values = [float(v) for v in locator.tick_values(low, high) if low <= v <= high]
        return [(float(self.place(value / factor)), _text(value)) for value in values]


def _decades(low: float, high: float, most: int) -> list[float]:
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,):
        values = [v for n in exponents for step in steps if low <= (v := step * 10.0**n) <= high]
        if len(values) <= most:
            break
    return values[:: max(1, math.ceil(len(values) / most))]


def _text(value: float) -> str:
    if value == 0 or 1e-4 <= abs(value) < 1e6:
        return f"{value + 0.0:,.6g}".replace("-", "−")
    mantissa, _, exponent = f"{value:.4e}".partition("e")
    return f"{float(mantissa):g}e{int(exponent)}".replace("-", "−")
