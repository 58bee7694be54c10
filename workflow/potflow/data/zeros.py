"""Refuses sources whose energies count from different zeros, as those of two DFT codes do.

One dress must serve both. Matter of another kind, such as dimers or a melt beside a crystal, also
lies far from a common dress, so a gap counts only between structures that are alike, or where no
binding explains it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from potflow.data.outliers import robust_residuals
from potflow.data.survey import Group
from potflow.errors import PotflowError, warn
from potflow.structure import Floats

# Gaps in eV for each atom. Tungsten, the most strongly bound solid, has 8.9.
_REFUSED, _DOUBTED = 10.0, 3.0
_REFUSED_IF_ALIKE, _DOUBTED_IF_ALIKE = 0.75, 0.3
# Structures are alike within these factors of mean coordination, and of the size of forces.
_ALIKE = np.log([1.15, 2.0])
_LEAST = np.array([0.1, 0.2])  # below which either is as good as none
_MOST_REFERENCES = 6


class _Points(NamedTuple):
    """`shares` is (samples, elements). `energies` are for each atom, as are those `fitted`.

    `kinds` is (samples, 2): coordination and force, on a scale where 1 apart is still alike.
    """

    name: str
    shares: Floats
    energies: Floats
    fitted: Floats
    kinds: Floats
    is_torn: bool  # many of its frames lie further apart than any binding explains


def check_zeros(groups: Sequence[Group]) -> None:
    labelled = [group for group in groups if len(group.values("energy"))]
    elements = sorted({z for group in labelled for s in group.samples for z in s.formula})
    points = [_points(group, elements) for group in sorted(labelled, key=lambda g: -g.frames)]
    doubts = [
        f"{own.name}: some of its energies lie over {_REFUSED:g} eV for each atom from the rest, "
        "as if it joined two codes or units. Keep those in separate files, or set a `filter`."
        for own in points
        if own.is_torn
    ]
    for place, other in enumerate(points):
        # The largest groups, and one more, so that small ones of other elements meet too.
        largest = points[: min(place, _MOST_REFERENCES)]
        for reference in largest + points[max(place - 1, _MOST_REFERENCES) : place]:
            overall, of_alike = _gaps(reference, other)
            if overall <= _DOUBTED and of_alike <= _DOUBTED_IF_ALIKE:
                continue
            doubts.append(
                f"{reference.name} and {other.name}: their energies lie "
                f"{max(overall, of_alike):.3g} eV or more for each atom apart, as if they counted "
                "from different zeros, as two DFT codes or settings do. To use only the forces of "
                "one, list it with `ignore: energy`. Check `units` too."
            )
            if overall > _REFUSED or of_alike > _REFUSED_IF_ALIKE:
                raise PotflowError(
                    f"{doubts[-1]} If they do agree, set `check_energy_zeros: false`."
                )
    if doubts:
        warn(doubts[0])


def _points(group: Group, elements: Sequence[int]) -> _Points:
    samples = [sample for sample in group.samples if np.isfinite(sample.energy)]
    counts = np.array([[sample.formula[z] for z in elements] for sample in samples], dtype=float)
    shares = counts / (atoms := counts.sum(axis=1))[:, None]
    energies = np.array([sample.energy for sample in samples]) / atoms
    kinds = np.log(np.maximum([(s.coordination, s.force) for s in samples], _LEAST)) / _ALIKE
    # One wrong frame is a filter's business.
    residuals = robust_residuals(shares, energies)
    near = np.abs(residuals) <= max(10 * np.median(np.abs(residuals)), 0.1)
    is_torn = bool((np.abs(residuals[atoms > 1]) > _REFUSED).sum() >= max(2, len(samples) / 5))
    shares, energies, residuals, kinds = (a[near] for a in (shares, energies, residuals, kinds))
    return _Points(group.name, shares, energies, energies - residuals, kinds, is_torn)


def _gaps(one: _Points, other: _Points) -> tuple[float, float]:
    """Between the two as wholes, and between their like structures; each less its uncertainty."""
    both = one, other
    # Each side counts as much as the other, however many samples it has.
    weights = np.concatenate([np.full(len(p.energies), len(p.energies) ** -0.5) for p in both])
    shares = np.concatenate([p.shares for p in both]) * weights[:, None]
    dress = np.linalg.lstsq(shares, np.concatenate([p.fitted for p in both]) * weights)[0]
    gap = sum(float(np.abs(p.fitted - p.shares @ dress).mean()) for p in both)
    overall = gap - 1.5 * sum(float(np.abs(p.energies - p.fitted).mean()) for p in both)

    # A frame without forces is like any in that respect.
    apart = np.nan_to_num(np.abs(other.kinds[:, None] - one.kinds)).max(axis=2)
    matched = apart.min(axis=1) <= 1
    if matched.mean() < 0.25:
        return overall, 0.0
    ours, theirs = (p.energies - p.shares @ dress for p in both)
    differences = (theirs - ours[apart.argmin(axis=1)])[matched]
    shift = np.median(differences)
    spread = np.median(np.abs(differences - shift))
    # Shifts of opposite signs in two elements can cancel in the median, but not in `overall`.
    return overall, max(float(abs(shift) - spread), overall if matched.mean() > 0.75 else 0.0)
