"""Refuses sources whose energies count from different zeros, as those of two DFT codes do.

One dress must serve both. Matter of another kind, such as dimers beside a crystal, also lies far
from a common dress, so a gap counts only where the structures are alike or no binding explains it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from potflow.data.outliers import robust_residuals
from potflow.data.survey import Group
from potflow.errors import PotflowError, warn
from potflow.structure import Floats

# Gaps in eV for each atom. Tungsten, the most strongly bound solid, has 8.9.
_BEYOND_BINDING = 10.0
_REFUSED_IF_ALIKE, _DOUBTED_IF_ALIKE = 0.8, 0.25
_DOUBTED = 3.0
_ALIKE = 0.15  # the share by which mean coordination numbers may differ
_MOST_REFERENCES = 6


class _Points(NamedTuple):
    """`shares` is (samples, elements), and `energies` are for each atom."""

    name: str
    shares: Floats
    energies: Floats
    coordination: float
    scatter: float  # the mean distance from a dress of their own


def check_zeros(groups: Sequence[Group]) -> None:
    labelled = [group for group in groups if len(group.values("energy"))]
    if len(labelled) < 2:
        return
    elements = sorted({z for group in labelled for s in group.samples for z in s.formula})
    points = [_points(group, elements) for group in sorted(labelled, key=lambda g: -g.frames)]
    doubts = []
    for place, other in enumerate(points):
        # The largest groups, and one more, so that small ones of other elements meet too.
        for reference in (
            points[: min(place, _MOST_REFERENCES)] + points[_MOST_REFERENCES:place][-1:]
        ):
            gap, scatter = _gap(reference, other), (reference.scatter + other.scatter) / 2
            difference = abs(reference.coordination - other.coordination)
            alike = difference <= _ALIKE * max(reference.coordination, other.coordination)
            cause = (
                f"{reference.name} and {other.name}: their energies lie {gap:.3g} eV for each atom "
                "apart, as if they counted from different zeros, as two DFT codes or settings do. "
                f"To use only the forces of one, list it with `ignore: energy`. Check `units` too."
            )
            if gap - 3 * scatter > (_REFUSED_IF_ALIKE if alike else _BEYOND_BINDING):
                raise PotflowError(f"{cause} If they do agree, set `check_energy_zeros: false`.")
            if gap - 3 * scatter > (_DOUBTED_IF_ALIKE if alike else _DOUBTED):
                doubts.append(cause)
    if doubts:
        warn(doubts[0])


def _points(group: Group, elements: Sequence[int]) -> _Points:
    samples = [sample for sample in group.samples if np.isfinite(sample.energy)]
    counts = np.array([[sample.formula[z] for z in elements] for sample in samples], dtype=float)
    atoms, coordinations = counts.sum(axis=1), group.values("coordination")
    energies = np.array([sample.energy for sample in samples]) / atoms
    coordination = float(np.median(coordinations)) if len(coordinations) else np.nan
    shares = counts / atoms[:, None]
    # One wrong frame is a filter's business.
    distances = np.abs(robust_residuals(shares, energies))
    near = distances <= max(10 * np.median(distances), 0.1)
    scatter = float(distances[near].mean())
    return _Points(group.name, shares[near], energies[near], coordination, scatter)


def _gap(one: _Points, other: _Points) -> float:
    """How much further the two lie from a common dress than from their own."""
    both = one, other
    # Each side counts as much as the other, however many samples it has.
    weights = np.concatenate([np.full(len(p.energies), len(p.energies) ** -0.5) for p in both])
    shares = np.concatenate([p.shares for p in both]) * weights[:, None]
    dress = np.linalg.lstsq(shares, np.concatenate([p.energies for p in both]) * weights)[0]
    return sum(float(np.abs(p.energies - p.shares @ dress).mean()) - p.scatter for p in both)
