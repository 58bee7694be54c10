"""Counts what a source held, and what became of it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from potflow.data.catalogue import symbols
from potflow.data.table import Table
from potflow.errors import PotflowError, warn
from potflow.structure import Structure

_COUNTS = (
    "read",
    "excluded",
    "unconverged",
    "skipped",
    "structures",
    "atoms",
    "with_energy",
    "with_forces",
    "with_stress",
    "periodic",
)
_MOST_CHARGES = 20


@dataclass
class Census:
    """`firsts` has an example for some of the counts: an id, or why a frame was skipped."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)
    isolated: list[Structure] = field(default_factory=list)
    elements: set[int] = field(default_factory=set)
    charges: Counter[float] = field(default_factory=Counter)

    def drop(self, reason: str, example: str) -> None:
        self.counts[reason] += 1
        self.firsts.setdefault(reason, example)

    def count(self, table: Table) -> None:
        lacking = np.isnan(table.energies)
        sums = {
            "structures": len(table),
            "atoms": len(table.numbers),
            "with_energy": (~lacking).sum(),
            "with_forces": table.has_forces.sum(),
            "with_stress": np.isfinite(table.stresses[:, 0]).sum(),
            "periodic": table.pbc.any(axis=1).sum(),
        }
        self.counts.update({name: int(total) for name, total in sums.items()})
        self.elements.update(np.unique(table.numbers).tolist())
        # Sums of partial charges miss the whole number by a little.
        self.charges.update((table.charges[np.isfinite(table.charges)].round(1) + 0.0).tolist())

    def add(self, later: Self) -> None:
        self.counts.update(later.counts)
        self.firsts = later.firsts | self.firsts
        self.isolated += later.isolated
        self.elements |= later.elements
        self.charges.update(later.charges)

    def check_found(self, origin: str) -> None:
        counts = self.counts
        if counts["structures"]:
            return
        if not counts["read"]:
            cause = "is empty, or holds no file that potflow reads. Check the source"
        elif self.isolated:
            cause = "holds only isolated atoms. Give these as `dress: {source: ...}`"
        elif counts["skipped"]:
            cause = f"no frame is left once the bad ones are skipped. {self.firsts['skipped']}"
        elif counts["unconverged"]:
            cause = "every frame is marked as unconverged. Run the calculations to convergence"
        else:
            cause = "every structure is excluded. Check `exclude`"
        raise PotflowError(f"{origin}: {cause.removesuffix('.')}.")

    def say(self, origin: str) -> None:
        counts, firsts = self.counts, self.firsts
        if counts["skipped"]:
            warn(
                f"{origin}: {counts['skipped']:,} of {counts['read']:,} frames are bad, and were "
                f"skipped. The first is {firsts['skipped']}"
            )
        if counts["unconverged"]:
            warn(
                f"{origin}: {counts['unconverged']:,} of {counts['read']:,} frames are marked as "
                f"unconverged, and were dropped, such as {firsts['unconverged']}."
            )
        if counts["lacking_energy"]:
            warn(
                f"{origin}: {counts['lacking_energy']} of {counts['structures']} structures have "
                f"no energy, such as {firsts['lacking_energy']}. "
                "Only their forces and stress are used."
            )
        if counts["zeroed_forces"]:
            warn(
                f"{origin}: in {counts['zeroed_forces']:,} structures, such as "
                f"{firsts['zeroed_forces']}, a constraint has zeroed the forces on fixed atoms, so "
                "their forces are left out. Save them with `get_forces(apply_constraint=False)`."
            )
        if len(charges := self.total_charges()) > 1:
            listed = ", ".join(f"{count:,} of {charge}" for charge, count in charges.items())
            warn(
                f"{origin}: has mixed total charges ({listed}). A potential sees only the atoms, "
                "and cannot tell these apart. Keep one charge for each composition."
            )

    def total_charges(self) -> dict[str, int]:
        """A frame that states none counts as neutral."""
        charges = Counter({0.0: self.counts["structures"] - self.charges.total()}) + self.charges
        return {f"{charge:g}": n for charge, n in sorted(charges.most_common(_MOST_CHARGES))}

    def summary(self) -> dict[str, Any]:
        isolated = defaultdict(list)
        for atom in self.isolated:
            isolated[symbols(atom.numbers)[0]].append((atom.id, atom.energy))
        return {name: self.counts[name] for name in _COUNTS} | {
            "elements": symbols(sorted(self.elements)),
            "isolated_atoms": dict(isolated),
        }
