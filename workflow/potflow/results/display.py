"""Numbers as the report shows them, in units that its reader can switch."""

import json
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from potflow.results.study import Spread
from potflow.units import unit_size

# What an energy in eV is multiplied by. The page is written in the first.
UNITS = {name: 1 / unit_size("energy", name) for name in ("meV", "kcal/mol", "kJ/mol")}
FIRST_UNIT = next(iter(UNITS))
# What follows the unit of energy. Lengths stay in Å, so one factor converts every label.
PER = {"energy": "", "energy_per_atom": "/atom", "forces": "/Å", "stress": "/Å³"}


def figures(value: float, digits: int = 3) -> str:
    """That many significant figures, or all of those before the point. report.js does the same."""
    if value == 0:
        return "0"
    exponent = _exponent(value, digits)
    if not -5 < exponent < 9:
        return f"{value / 10.0**exponent:.{digits - 1}f}e{exponent}"
    return f"{value:,.{max(0, digits - 1 - exponent)}f}"


def _exponent(value: float, digits: int = 3) -> int:
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def energy(value: float, digits: int = 3) -> Markup:
    """A number in eV, or in eV for each Å or atom, that follows the page's unit."""
    return Markup(f'<data value="{value:.6g}">{figures(_shown(value), digits)}</data>')


def _shown(value: float) -> float:
    """From the digits that the page holds, so that switching back gives the same text."""
    return float(f"{value:.6g}") * UNITS[FIRST_UNIT]


def unit(label: str = "energy") -> Markup:
    return Markup(f'<span class="unit">{FIRST_UNIT}</span>{PER[label]}')


def with_spread(error: Spread | None) -> Markup:
    if error is None:
        return Markup("–")
    if error.std is None:
        return energy(error.mean)
    # To the mean's last place, but with one figure at least.
    digits = min(3, max(1, 3 + _exponent(_shown(error.std)) - _exponent(_shown(error.mean))))
    both = energy(error.mean), energy(error.std, digits)
    return Markup('{} <span class="std">± {}</span>').format(*both)


def duration(seconds: float) -> str:
    size, name = (1, "s") if seconds < 120 else (60, "min") if seconds < 7200 else (3600, "h")
    return f"{seconds / size:,.1f}\N{NO-BREAK SPACE}{name}"


def setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{k}: {setting(value)}" for k, value in values.items() if value is not None)
