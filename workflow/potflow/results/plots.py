"""Plots as SVG within the page.

matplotlib would need a picture for each unit, of tens of kB. Here the marks are drawn once, and
only the ticks are there for each unit, of which the page's style shows one.
"""

import base64
from typing import NamedTuple

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from potflow.results.axes import Axis
from potflow.results.density import density_png
from potflow.results.display import UNITS
from potflow.structure import Floats

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 350, 66, 14, 6, 40
_INNER = _WIDTH - _LEFT - _RIGHT
_MOST_DOTS, _MOST_IN_LARGE_CELLS = 150, 5000
_LETTER_WIDTH = 7


class Layer(NamedTuple):
    """An entry of a legend, by which the reader hides and shows its marks."""

    key: int
    name: str
    colour: str


class Plot:
    """`height` is that of the area within the axes. Without `x_ticks`, it stands on another."""

    def __init__(self, title: str, x: Axis, y: Axis, height: int = 210, x_ticks: bool = True):
        self._title, self._x, self._y, self._height, self._x_ticks = title, x, y, height, x_ticks
        self._marks: list[str] = []

    def guide(self, x: ArrayLike, y: ArrayLike) -> None:
        self._marks.append(f'<path class="guide" d="{_path(self._pixels(x, y))}"/>')

    def line(self, layer: Layer, x: ArrayLike, y: ArrayLike, style: str = "line") -> None:
        self._add(layer, f'<path class="{style}" d="{_path(self._pixels(x, y))}"/>')

    def point(
        self, layer: Layer, x: float, y: float, bar: float | None, tip: str, style: str = "point"
    ) -> None:
        """`bar` is half the length of an error bar."""
        if bar:
            self.line(layer, [x, x], [max(y - bar, self._y.low), y + bar], "bar")
        for left, top in self._pixels([x], [y]):
            circle = f'<circle class="{style}" cx="{left:.1f}" cy="{top:.1f}" r="3.5">'
            self._add(layer, f"{circle}<title>{escape(tip)}</title></circle>")

    def cloud(self, layer: Layer, x: ArrayLike, y: ArrayLike, cell: float) -> None:
        """A dot for each of a few points. Many are counted in cells of that size."""
        pixels = self._pixels(x, y)
        if len(pixels) <= _MOST_DOTS:
            dots = "".join(f"M{left:.0f} {top:.0f}h0" for left, top in pixels)
            self._add(layer, f'<path class="dots" d="{dots}"/>')
            return
        size = np.array([_INNER, self._height])
        cell = max(cell, 3.0) if len(pixels) < _MOST_IN_LARGE_CELLS else cell
        columns, rows = np.rint(size / cell).astype(int).tolist()
        picture = _embedded(density_png(pixels / size, columns, rows, layer.colour))
        area = f'width="{_INNER}" height="{self._height}" preserveAspectRatio="none"'
        self._add(layer, f'<image {area} href="{picture}"/>')

    def bars(self, layer: Layer, edges: ArrayLike, heights: ArrayLike) -> None:
        outline = self._pixels(np.repeat(edges, 2), np.pad(np.repeat(heights, 2), 1))
        self._add(layer, f'<path class="bars" d="{_path(outline)}"/>')

    def __html__(self) -> Markup:
        height = _TOP + self._height + (_BOTTOM if self._x_ticks else _TOP)
        area = f'width="{_INNER}" height="{self._height}"'
        return Markup(
            f'<svg viewBox="{-_LEFT} {-_TOP} {_WIDTH} {height}" role="img" '
            f'aria-label="{escape(self._title)}">{self._axis(self._x)}{self._axis(self._y)}'
            f'<svg {area}>{"".join(self._marks)}</svg><rect class="frame" {area}/></svg>'
        )

    def _add(self, layer: Layer, mark: str) -> None:
        self._marks.append(f'<g data-layer="{layer.key}" color="{layer.colour}">{mark}</g>')

    def _pixels(self, x: ArrayLike, y: ArrayLike) -> Floats:
        pixels = np.stack([self._x.place(x) * _INNER, (1 - self._y.place(y)) * self._height], -1)
        return pixels[np.isfinite(pixels).all(axis=1)]

    def _axis(self, axis: Axis) -> str:
        draw = self._across if axis is self._x else self._upwards
        if not axis.label:
            return draw("")
        return "".join(f'<g class="u{n}">{draw(unit)}</g>' for n, unit in enumerate(UNITS))

    def _across(self, unit: str) -> str:
        ticks = self._x.ticks_in(unit)
        if sum(len(text) + 2 for _, text in ticks) * _LETTER_WIDTH > _INNER:
            ticks = self._x.ticks_in(unit, most=4)
        grid = "".join(f"M{place * _INNER:.0f} 0v{self._height}" for place, _ in ticks)
        if not self._x_ticks:
            return f'<path class="grid" d="{grid}"/>'
        texts = "".join(f'<text x="{place * _INNER:.0f}">{text}</text>' for place, text in ticks)
        title = f'<text class="title" x="{_INNER // 2}" y="19">{escape(self._x.title_in(unit))}'
        return (
            f'<path class="grid" d="{grid}"/>'
            f'<g class="x" transform="translate(0 {self._height + 15})">{texts}{title}</text></g>'
        )

    def _upwards(self, unit: str) -> str:
        ticks = self._y.ticks_in(unit, most=7 if self._height > 150 else 5)
        tops = [(round((1 - place) * self._height), text) for place, text in ticks]
        grid = "".join(f"M0 {top}h{_INNER}" for top, _ in tops)
        texts = "".join(f'<text y="{top}">{text}</text>' for top, text in tops)
        place = f'transform="rotate(-90)" x="{-self._height // 2}" y="{17 - _LEFT}"'
        title = f'<text class="title" {place}>{escape(self._y.title_in(unit))}</text>'
        return f'<path class="grid" d="{grid}"/><g class="y">{texts}{title}</g>'


def _path(pixels: Floats) -> str:
    points = " ".join(f"{round(x, 1):g},{round(y, 1):g}" for x, y in pixels.tolist())
    return f"M{points}" if points else ""


def _embedded(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
