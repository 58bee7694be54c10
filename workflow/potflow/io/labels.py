"""What the user said about a source's labels, in the form that reading needs."""

from dataclasses import dataclass, field
from typing import Self

from potflow.config import Interpretation


@dataclass(frozen=True, eq=False)
class Labels:
    """`keys` and `units` have only the names that were given.

    `cell` is nine numbers in Å, all zero for none. Labels are `required` of data to train or
    test on, but not of structures to predict.
    """

    keys: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    ignore: frozenset[str] = frozenset()
    cell: tuple[float, ...] | None = None
    required: bool = True

    @classmethod
    def of(cls, given: Interpretation, required: bool = True) -> Self:
        keys, units = (part.model_dump(exclude_none=True) for part in (given.keys, given.units))
        cell = None if given.cell is None else tuple(given.cell)
        return cls(keys, units, frozenset(given.ignore), cell, required)

    def key_of(self, label: str) -> str | None:
        """The name given for energy, forces or stress. That of a virial counts for stress."""
        return self.keys.get(label) or (self.keys.get("virial") if label == "stress" else None)
