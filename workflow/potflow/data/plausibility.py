"""Warns where distances, forces or stresses look as if they were in another unit."""

from collections.abc import Sequence

import numpy as np

from potflow.data.survey import Group
from potflow.errors import warn

# In sums of two atoms' radii. Bohr taken for Å gives about 1.9, and the reverse 0.53.
_LONGEST_BOND, _SHORTEST_BOND = 1.45, 0.65
_LARGEST_FORCE = 10.0  # eV/Å; a molecule at 500 K has 1.3, which is 30 kcal/mol/Å
_LARGEST_STRESS = 0.5  # eV/Å³, or 80 GPa
_FEWEST_SLOPES = 4


def warn_of_implausible(groups: Sequence[Group]) -> None:
    for check in (_long_bonds, _short_bonds, _large_forces, _large_stress, _wrong_work):
        if found := [f"{group.name}: {doubt}" for group in groups if (doubt := check(group))]:
            warn(found[0] + (f" {len(found)} files are like this." if len(found) > 1 else ""))


def _quantile(group: Group, name: str, share: float = 0.5) -> float:
    """NaN, which passes every check, if no frame tells."""
    values = group.values(name)
    return float(np.quantile(values, share)) if len(values) else np.nan


def _long_bonds(group: Group) -> str | None:
    # The lower quartile, as a scan of a dimer or of a volume has many stretched frames.
    if (bond := _quantile(group, "shortest", 0.25)) > _LONGEST_BOND:
        return (
            f"the distances are implausible: the shortest are {bond:.1f} times a bond's length. "
            "If the positions are in Bohr, give `units: {length: Bohr}`."
        )
    return None


def _short_bonds(group: Group) -> str | None:
    if (bond := _quantile(group, "spacing")) < _SHORTEST_BOND:
        return (
            f"the distances are implausible: most atoms lie within {bond:.2f} of a bond's length "
            "of another. Check the unit of the positions, as in `units: {length: nm}`."
        )
    return None


def _large_forces(group: Group) -> str | None:
    if (force := _quantile(group, "force")) > _LARGEST_FORCE:
        return (
            f"the forces are implausible, at about {force:.3g} eV/Å. Check their unit, as in "
            "`units: {energy: kcal/mol}` or `units: {forces: meV/angstrom}`."
        )
    return None


def _large_stress(group: Group) -> str | None:
    if (stress := _quantile(group, "stress")) > _LARGEST_STRESS:
        return (
            f"the stress is implausible, at about {stress:.3g} eV/Å³. If it is in GPa or bar, give "
            "that, as in `units: {stress: GPa}`. If it is a virial, name it so in `keys`."
        )
    return None


def _wrong_work(group: Group) -> str | None:
    """This also finds forces that are too small, which by themselves would look relaxed."""
    if len(slopes := group.values("slope")) < _FEWEST_SLOPES:
        return None
    low, slope, high = np.quantile(slopes, [0.2, 0.5, 0.8])
    if high - low < 0.3 * abs(slope) and abs(slope - 1) > 0.4:
        return (
            f"from frame to frame, the energy changes by {slope:.3g} times the work of the "
            "forces, not 1. Check the units of energy and forces in `units`, and their sign."
        )
    return None
