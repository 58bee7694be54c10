"""Counts what a source held, and objects to labels that are missing or under another name."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from potflow.data.catalogue import Catalogue, symbols
from potflow.errors import PotflowError, warn
from potflow.io.labels import Labels
from potflow.io.reading import AnyFrame, overlooked
from potflow.structure import Structure

# What the files are for: to be split, a ready-made part, or the single atoms of a dress.
Role = Literal["source", "part", "atoms"]

_LABELS = ("energy", "forces", "stress")
_COUNTS = ("read", "excluded", "with_energy", "with_forces", "with_stress", "periodic")


@dataclass
class Census:
    """`given` has each (label, file) that gave a value. `hints` has what others seem to hold."""

    counts: Counter[str] = field(default_factory=Counter)
    isolated: list[Structure] = field(default_factory=list)
    given: set[tuple[str, str]] = field(default_factory=set)
    hints: dict[tuple[str, str], str] = field(default_factory=dict)

    def count(self, frame: AnyFrame, structure: Structure, labels: Labels) -> None:
        self.counts["periodic"] += bool(structure.pbc.any())
        for label in _LABELS:
            present, place = getattr(structure, label) is not None, (label, frame.file)
            self.counts[f"with_{label}"] += present
            # QM9 has no other names, and too many files to remember.
            if frame.qm9_index is not None:
                continue
            if present:
                self.given.add(place)
            elif place not in self.hints and (hint := overlooked(frame, labels, label)):
                self.hints[place] = hint

    def add(self, later: Self) -> None:
        self.counts.update(later.counts)
        self.isolated += later.isolated
        self.given |= later.given
        for place, hint in later.hints.items():
            self.hints.setdefault(place, hint)

    def check_found(self, origin: str) -> None:
        read, excluded = self.counts["read"], self.counts["excluded"]
        if not read:
            raise PotflowError(f"{origin}: holds no .xyz, .extxyz or .npz file. Check `source`.")
        if read == excluded:
            raise PotflowError(f"{origin}: every structure is excluded. Check `exclude`.")
        if read == excluded + len(self.isolated):
            raise PotflowError(
                f"{origin}: holds only isolated atoms. Give these as `dress: {{source: ...}}`."
            )

    def check_labels(self, origin: str, catalogue: Catalogue, labels: Labels, role: Role) -> None:
        if refusals := self._unread("energy"):
            raise PotflowError(refusals[0])
        for label, key in labels.keys.items():
            counted = "stress" if label == "virial" else label
            if self.counts[f"with_{counted}"]:
                continue
            absent = f"{origin}: no frame has `{key}`{' and a cell' if counted == 'stress' else ''}"
            if label == "energy" or role == "source":
                raise PotflowError(f"{absent}. Mend or remove `{label}` in `keys`.")
            if role == "part":
                warn(f"{absent}, so this set gets no error of {counted}.")
        if role == "atoms":
            return
        if (lacking := np.isnan(catalogue.energies)).any():
            warn(
                f"{origin}: {lacking.sum()} of {len(lacking)} structures have no energy, such as "
                f"{catalogue.ids[lacking][0].decode()}. Only their forces and stress are used."
            )
        for label in ("forces", "stress"):
            # Also where other frames of the file gave it, as when two files were joined.
            if hints := [hint for (own, _), hint in self.hints.items() if own == label]:
                others = f" {len(hints)} files are like this." if len(hints) > 1 else ""
                warn(hints[0] + others)

    def summary(self, catalogue: Catalogue) -> dict[str, Any]:
        isolated = defaultdict(list)
        for atom in self.isolated:
            isolated[symbols(atom.numbers)[0]].append((atom.id, atom.energy))
        return {name: self.counts[name] for name in _COUNTS} | {
            "structures": len(catalogue),
            "atoms": int(catalogue.atoms.sum()),
            "elements": symbols(catalogue.elements),
            "isolated_atoms": dict(isolated),
        }

    def _unread(self, label: str) -> list[str]:
        """A hint for each file of which no frame gave this label."""
        places = (place for place in self.hints if place[0] == label)
        return [self.hints[place] for place in places if place not in self.given]
