"""Warns where distances or labels look as if they were in another unit."""

from collections.abc import Sequence

import numpy as np

from potflow.data.survey import RADII, Group, Sample
from potflow.errors import warn

# In sums of two atoms' radii. Bohr taken for Å gives about 1.9, and the reverse 0.53.
_LONGEST_BOND, _SHORTEST_BOND = 1.45, 0.65
_LARGEST_FORCE = 10.0  # eV/Å; a molecule at 500 K has 1.3, which is 30 kcal/mol/Å
_LARGEST_STRESS = 0.5  # eV/Å³, or 80 GPa
# The virial of an atom, which vacuum does not dilute: eV, and Å for each eV/Å of force. Only a
# strained crystal has much of it without forces, and a strained sheet has less than a dense one.
_LARGEST_VIRIAL, _LARGEST_SPARSE_VIRIAL, _LONGEST_LEVER = 4.0, 1.0, 3.0
_SPARSE = 0.1  # the share of the cell that the atoms' spheres fill; diamond has 0.3
# eV. Thomas and Fermi's energy of an atom is this times Z^(7/3), and lower than the true one.
_THOMAS_FERMI = -20.9
_FEWEST_SLOPES = 4


def warn_of_implausible(groups: Sequence[Group], stress_unit_assumed: bool) -> None:
    stress = _large_stress_or_virial if stress_unit_assumed else _large_stress
    for check in (_long_bonds, _short_bonds, _low_energy, _large_forces, stress, _wrong_work):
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


def _low_energy(group: Group) -> str | None:
    ratios = [
        sample.energy / sum(_THOMAS_FERMI * z ** (7 / 3) * n for z, n in sample.formula.items())
        for sample in group.samples
        if not np.isnan(sample.energy)
    ]
    if ratios and (ratio := np.median(ratios)) > 5:
        return (
            f"the energy is implausible, at {ratio:.0f} times what binds all the electrons. "
            "Check its unit, as in `units: {energy: kcal/mol}` or `units: {energy: eV}`."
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


def _large_stress_or_virial(group: Group) -> str | None:
    """A sheet near its breaking strain fails this too, so a unit that is known spares it."""
    if doubt := _large_stress(group):
        return doubt
    excesses = [_excess_virial(s) for s in group.samples if not np.isnan(s.stress)]
    if excesses and np.median(excesses) > 1:
        return (
            f"the stress is implausible for so few atoms in the cell, and such forces, at about "
            f"{_quantile(group, 'stress'):.3g} eV/Å³. Give its unit, as in "
            "`units: {stress: GPa}` or `units: {stress: eV/angstrom^3}`."
        )
    return None


def _excess_virial(sample: Sample) -> float:
    """The virial of an atom, over its limit."""
    spheres = sum(4 / 3 * np.pi * RADII[z] ** 3 * n for z, n in sample.formula.items())
    sparse = spheres / sample.formula.total() < _SPARSE * sample.volume
    limit = _LARGEST_SPARSE_VIRIAL if sparse else _LARGEST_VIRIAL
    lever = _LONGEST_LEVER * float(np.nan_to_num(sample.force))
    return sample.stress * sample.volume / (limit + lever)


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
