"""The unit of a PiNN model's predictions, which its files do not state, but often betray."""

import math
from itertools import product
from pathlib import Path

import numpy as np

from potflow.errors import PotflowError, warn
from potflow.models.pinn.params import Energies
from potflow.units import unit_size

_SIZES = {
    name: unit_size("energy", name)
    for name in ("eV", "Hartree", "kcal/mol", "kJ/mol", "Rydberg", "meV")
}
# People round their conversion factors.
_FACTOR_TOLERANCE = 5e-3
_DRESS_TOLERANCE = 0.08


def energy_size(path: Path, energies: Energies, unit: str | None) -> float:
    """In eV, the unit of what PiNN predicts, after `e_unit`. `unit` is what the user said."""
    if unit is None:
        _warn_if_not_ev(path, energies)
        return 1.0
    size = unit_size("energy", unit)
    if size != 1 and math.isclose(energies.e_unit, size, rel_tol=_FACTOR_TOLERANCE):
        raise PotflowError(
            f"{path}: `e_unit: {energies.e_unit:g}` already turns {unit} into eV, so the "
            "energies would be converted twice. Give `--unit energy=eV`, the unit of PiNN's "
            "predictions."
        )
    return size


def _warn_if_not_ev(path: Path, energies: Energies) -> None:
    # Each clue is to the unit of the training labels. The surest comes first.
    clues = {
        "the dress": _unit_of_dress(energies.e_dress or {}),
        f"`e_unit: {energies.e_unit:g}`": _unit_converted_by(energies.e_unit),
        f"`e_scale: {energies.e_scale:g}`": _unit_converted_by(energies.e_scale),
    }
    clue, of_labels = next(((c, unit) for c, unit in clues.items() if unit), ("", None))
    if of_labels is None:
        return
    size = _SIZES[of_labels] / energies.e_unit
    likely = _unit_of_size(size, _FACTOR_TOLERANCE)
    if likely != "eV":
        warn(
            f"{path}: energies are taken as eV, but {clue} suggests that the model predicts in "
            f"{likely or f'units of {size:g} eV'}. If so, import it again with "
            f"`--unit energy={likely or 'UNIT'}`."
        )


def _unit_of_dress(dress: dict[int, float]) -> str | None:
    """Recognises all-electron energies, which are within a few percent of −Z^2.4 / 2 Hartree."""
    given = np.array(list(dress.values()))
    estimates = -0.5 * np.array(list(dress)) ** 2.4 * _SIZES["Hartree"]
    if not given.any():
        return None
    # This projection also holds for the least-norm dress of data with one formula.
    return _unit_of_size(float(given @ estimates / (given @ given)), _DRESS_TOLERANCE)


def _unit_converted_by(factor: float) -> str | None:
    """The unit that `factor` takes to one that people train or report in."""
    for origin, target in product(_SIZES, ("eV", "kcal/mol", "kJ/mol", "meV")):
        if origin not in (target, "meV") and math.isclose(
            factor, _SIZES[origin] / _SIZES[target], rel_tol=_FACTOR_TOLERANCE
        ):
            return origin
    return None


def _unit_of_size(size: float, tolerance: float) -> str | None:
    return next((n for n, s in _SIZES.items() if math.isclose(s, size, rel_tol=tolerance)), None)
