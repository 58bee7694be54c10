"""The dress: one reference energy for each element, which takes the bulk off every label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from ase.data import atomic_numbers
from numpy.typing import NDArray

from potflow.data.catalogue import Catalogue, symbols
from potflow.structure import Floats, Integers

Origin = Literal["fit", "isolated_atoms", "given"]

_HISTOGRAM_BINS = 60


@dataclass(frozen=True)
class Dress:
    """`energies` are in eV. It is `transferable` if the data fixed each element's value.

    If not, `unfixed` has the orthonormal changes of composition whose energy they left open.
    """

    elements: list[int]
    energies: list[float]
    transferable: bool
    origin: Origin = "fit"
    unfixed: list[list[float]] = field(default_factory=list)

    def totals(self, catalogue: Catalogue) -> Floats:
        """The dress of each structure, or NaN for one with an element that the dress lacks."""
        totals = self.of_counts(catalogue.counts_of(self.elements))
        return np.where(catalogue.made_of(self.elements), totals, np.nan)

    def of_counts(self, counts: NDArray[Any]) -> Floats:
        """`counts` is (structures, elements), in the order of `elements`."""
        totals = np.zeros(len(counts))
        # Not a matrix product, whose last bit depends on where in the matrix a row stands.
        for column, energy in zip(counts.T, self.energies, strict=True):
            totals += column * energy
        return totals

    def reaches(self, counts: NDArray[Any]) -> NDArray[np.bool_]:
        """For each row of `counts`, whether the fitted formulas combine to that composition."""
        unfixed = np.reshape(self.unfixed, (-1, len(self.elements)))
        return np.linalg.norm(counts @ unfixed.T, axis=1) < 1e-6

    @property
    def fixes_nothing(self) -> bool:
        return len(self.unfixed) == len(self.elements)

    def without_reach(self) -> Self:
        """For a model that was trained on no energy, and so has an offset in every one."""
        return replace(self, transferable=False, unfixed=np.eye(len(self.elements)).tolist())

    def residuals(self, catalogue: Catalogue) -> Floats:
        return catalogue.energies - self.totals(catalogue)

    def to_json(self) -> dict[str, Any]:
        names = symbols(self.elements)
        return {
            "origin": self.origin,
            "energies": dict(zip(names, self.energies, strict=True)),
            "transferable": self.transferable,
            "unfixed": [dict(zip(names, change, strict=True)) for change in self.unfixed],
        }

    @classmethod
    def from_json(cls, content: dict[str, Any], elements: Sequence[int] | None = None) -> Self:
        """`elements` sets the order, which is otherwise that of the keys."""
        elements = list(elements or (atomic_numbers[symbol] for symbol in content["energies"]))
        names = symbols(elements)
        return cls(
            elements,
            [content["energies"][name] for name in names],
            content["transferable"],
            content.get("origin", "fit"),
            [[change[name] for name in names] for change in content.get("unfixed", [])],
        )


def fit_dress(catalogue: Catalogue, rows: Integers, elements: list[int] | None = None) -> Dress:
    """Least squares on those structures in `rows` that have an energy, for all their elements."""
    elements = elements or catalogue.elements_in(rows)
    rows = rows[np.isfinite(catalogue.energies[rows])]
    counts = catalogue.counts_of(elements)[rows].astype(np.float64)
    # An MD trajectory has one formula, so the system can be singular: lstsq gives the least norm.
    energies, _, rank, _ = np.linalg.lstsq(counts, catalogue.energies[rows])
    unfixed = np.linalg.svd(np.linalg.qr(counts, mode="r"))[2][rank:]
    return Dress(elements, energies.tolist(), not len(unfixed), "fit", unfixed.tolist())


def stated_dress(energies: Mapping[str, float], elements: list[int], origin: Origin) -> Dress:
    return Dress(elements, [energies[name] for name in symbols(elements)], True, origin)


def describe_residuals(residuals: Floats) -> dict[str, Any]:
    """Spread and histogram, in eV, of what the dress leaves for the network to learn."""
    residuals = residuals[np.isfinite(residuals)]
    if not len(residuals):
        return {"structures": 0}
    margin = 1e-6  # bins need a width, even when the dress fits exactly
    span = (residuals.min() - margin, residuals.max() + margin)
    counts, edges = np.histogram(residuals, _HISTOGRAM_BINS, span)
    return {
        "structures": len(residuals),
        "std": float(residuals.std()),
        "mae": float(np.abs(residuals).mean()),
        "histogram": {"edges": edges.tolist(), "counts": counts.tolist()},
    }
