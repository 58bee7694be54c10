"""Distances from a dress that a few wrong energies cannot pull away from the rest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from potflow.data.catalogue import Catalogue
from potflow.structure import Floats

_ROUNDS = 40
_CLOSE = 1e-4  # eV for each atom: nearer than this, a structure gains no more weight
_ROWS_AT_ONCE = 100_000


def robust_residuals(counts: NDArray[Any], energies: Floats) -> Floats:
    """For each atom, from the dress of least absolute error. `counts` is (structures, elements)."""
    atoms = counts.sum(axis=1)
    residuals, weights = energies / atoms, np.ones(len(atoms))
    lots = [slice(n, n + _ROWS_AT_ONCE) for n in range(0, len(atoms), _ROWS_AT_ONCE)]
    original, dress = residuals.copy(), np.zeros(counts.shape[1])
    for _ in range(_ROUNDS):
        # Each round corrects the last, which also mends what the normal equations lose.
        normal, right = np.zeros((len(dress), len(dress))), np.zeros(len(dress))
        for lot in lots:
            shares = counts[lot] / atoms[lot, None]
            normal += shares.T @ (shares * weights[lot, None])
            right += shares.T @ (weights[lot] * residuals[lot])
        # Scaled, so that a rare element is not lost beside a common one.
        scale = np.where(normal.diagonal() > 0, normal.diagonal(), 1.0) ** -0.5
        change = scale * np.linalg.lstsq(normal * np.outer(scale, scale), scale * right, 1e-13)[0]
        dress += change
        for lot in lots:
            residuals[lot] = original[lot] - counts[lot] @ dress / atoms[lot]
        if np.abs(change).max() < _CLOSE / 10 and weights.std():
            break
        weights = 1 / np.maximum(np.abs(residuals), _CLOSE)
    return residuals


def dress_distances(catalogue: Catalogue, among: NDArray[np.bool_]) -> Floats:
    """In eV for each atom. NaN for one that has no energy, or is not `among` those fitted."""
    rows = np.flatnonzero(among & np.isfinite(catalogue.energies))
    distances = np.full(len(catalogue), np.nan)
    if len(rows):
        distances[rows] = np.abs(robust_residuals(catalogue.counts[rows], catalogue.energies[rows]))
    return distances
