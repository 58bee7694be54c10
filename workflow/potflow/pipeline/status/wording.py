"""Times and errors, short enough for one line of a table."""

from collections.abc import Mapping

_UNITS = {"energy": "meV", "forces": "meV/Å", "stress": "meV/Å³"}


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{hours // 24} days {hours % 24} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def errors(part: str, metrics: Mapping[str, float]) -> str:
    """`metrics` is in eV and Å. Empty if it has no error."""
    found = [
        f"{1000 * error:.1f} {unit}"
        for label, unit in _UNITS.items()
        if (error := metrics.get(f"{label}_mae")) is not None
    ]
    return f"{part} MAE {', '.join(found)}" if found else ""
