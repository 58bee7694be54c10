"""What the user said about a source's labels, in the form that the formats need."""

from dataclasses import dataclass
from typing import Self

from potflow.config import Keys, Units


@dataclass(frozen=True)
class Labels:
    """`keys` has only the names that were given. `sizes` takes each quantity to eV and Å.

    Labels are `required` of data to train or test on, but not of structures to predict.
    """

    keys: dict[str, str]
    sizes: dict[str, float]
    stated_units: frozenset[str]
    required: bool = True

    @classmethod
    def of(cls, keys: Keys, units: Units) -> Self:
        stated = frozenset(units.model_dump(exclude_none=True))
        return cls(keys.model_dump(exclude_none=True), units.sizes(), stated)
