"""The dress: one reference energy for each element, which takes the bulk off every label."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from ase.data import atomic_numbers

from potflow.data.catalogue import Catalogue, symbols
from potflow.structure import Floats, Integers

_HISTOGRAM_BINS = 60


@dataclass(frozen=True)
class Dress:
    """`energies` are in eV. It is `transferable` if the data fixed each element's value."""

    elements: list[int]
    energies: list[float]
    transferable: bool

    def totals(self, catalogue: Catalogue) -> Floats:
        """The dress of each structure, or NaN for one with an element that the dress lacks."""
        totals = np.zeros(len(catalogue))
        # Not a matrix product, whose last bit depends on where in the matrix a row stands.
        for counts, energy in zip(catalogue.counts_of(self.elements).T, self.energies, strict=True):
            totals += counts * energy
        return np.where(catalogue.made_of(self.elements), totals, np.nan)

    def residuals(self, catalogue: Catalogue) -> Floats:
        return catalogue.energies - self.totals(catalogue)

    def to_json(self) -> dict[str, Any]:
        energies = dict(zip(symbols(self.elements), self.energies, strict=True))
        return {"energies": energies, "transferable": self.transferable}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        energies = content["energies"]
        elements = [atomic_numbers[symbol] for symbol in energies]
        return cls(elements, list(energies.values()), content["transferable"])


def fit_dress(catalogue: Catalogue, rows: Integers) -> Dress:
    """Least squares on the structures in `rows`, for the elements that they hold."""
    elements = catalogue.elements_in(rows)
    counts = catalogue.counts_of(elements)[rows].astype(np.float64)
    # An MD trajectory has one formula, so the system can be singular: lstsq gives the least norm.
    energies, _, rank, _ = np.linalg.lstsq(counts, catalogue.energies[rows])
    return Dress(elements, energies.tolist(), transferable=bool(rank == len(elements)))


def describe_residuals(residuals: Floats) -> dict[str, Any]:
    """Spread and histogram, in eV, of what the dress leaves for the network to learn."""
    margin = 1e-6  # bins need a width, even when the dress fits exactly
    span = (residuals.min() - margin, residuals.max() + margin)
    counts, edges = np.histogram(residuals, _HISTOGRAM_BINS, span)
    return {
        "structures": len(residuals),
        "std": float(residuals.std()),
        "mae": float(np.abs(residuals).mean()),
        "histogram": {"edges": edges.tolist(), "counts": counts.tolist()},
    }
