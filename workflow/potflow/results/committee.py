"""The seeds of a run as a committee: the error of their mean, and whether their spread shows it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from potflow.results.study import Points
from potflow.structure import Floats

# Fewer points give a large rank correlation by chance.
_FEWEST_RANKED = 5
_MOST_BINS, _FEWEST_IN_BIN = 10, 10


@dataclass
class Verdict:
    """On one label of one part, in eV and Å. Errors are those of the committee's mean.

    `spreads` and `errors` have a value for each structure's energy, or for each atom's force, as
    the root mean square of its components. `per_atom` says that energies are over the atom count.
    """

    label: str
    part: str
    per_atom: bool
    mae: float
    members_mae: float
    spreads: Floats
    errors: Floats

    @property
    def rms_spread(self) -> float:
        return _rms(self.spreads)

    @property
    def error_over_spread(self) -> float | None:
        return _rms(self.errors) / self.rms_spread if self.rms_spread else None

    @property
    def correlation(self) -> float | None:
        """Spearman's, between spread and error."""
        if len(self.errors) < _FEWEST_RANKED or not (np.ptp(self.spreads) and np.ptp(self.errors)):
            return None
        ranks = pd.DataFrame({"spread": self.spreads, "error": self.errors}).rank()
        return float(ranks["spread"].corr(ranks["error"]))

    def trend(self) -> Floats:
        """(bins, 2): root mean squares of spread and error, in equally full bins of spread."""
        count = int(np.clip(len(self.errors) // _FEWEST_IN_BIN, 1, _MOST_BINS))
        bins = np.array_split(np.argsort(self.spreads), count)
        return np.array([[_rms(self.spreads[rows]), _rms(self.errors[rows])] for rows in bins])


def judge(members: Sequence[Points]) -> list[Verdict]:
    """For the forces and energies of every part but `train`, given each seed's parity points."""
    if len(members) < 2:
        return []
    verdicts = []
    for label in ("forces", "energy"):
        # One scale for all parts, so that they can share a plot.
        sizes = members[0].get("atoms", {}) if label == "energy" else {}
        per_atom = bool(sizes) and bool(np.ptp(np.concatenate(list(sizes.values()))))
        for part in members[0].get(label, {}):
            points = [member.get(label, {}).get(part, np.empty((0, 2))) for member in members]
            if part != "train" and _are_of_the_same_structures(points, label):
                verdicts.append(_verdict(label, part, points, sizes[part] if per_atom else None))
    return verdicts


def _are_of_the_same_structures(points: Sequence[Floats], label: str) -> bool:
    if label == "energy":  # each is less its own model's dress, so the references may differ
        return len({len(own) for own in points}) == 1
    return all(np.array_equal(own[:, 0], points[0][:, 0]) for own in points)


def _verdict(label: str, part: str, points: Sequence[Floats], atoms: Floats | None) -> Verdict:
    errors = np.stack([own[:, 1] - own[:, 0] for own in points])
    errors = errors.reshape(len(points), -1, 3 if label == "forces" else 1)
    if atoms is not None:
        errors = errors / atoms[:, None]
    mean = errors.mean(axis=0)
    return Verdict(
        label,
        part,
        per_atom=atoms is not None,
        mae=float(np.abs(mean).mean()),
        members_mae=float(np.abs(errors).mean()),
        # As the calculator's, with no correction for few members. Less the first, so that
        # members that agree have no spread from rounding.
        spreads=np.sqrt((errors - errors[0]).var(axis=0).mean(axis=1)),
        errors=np.sqrt((mean**2).mean(axis=1)),
    )


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
