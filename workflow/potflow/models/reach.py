"""Warns of energies whose zero the training data did not fix."""

from ase.formula import Formula

from potflow.data.catalogue import symbols
from potflow.data.dress import Dress
from potflow.errors import warn
from potflow.structure import Integers, Structure


class ReachWarning:
    """Said once, for the first structure that a dress does not reach."""

    def __init__(self) -> None:
        self._said = False

    def check(self, dress: Dress, structure: Structure, counts: Integers) -> None:
        """`counts` is (1, elements): the structure's atoms of each of the dress's elements."""
        if not self._said and not dress.reaches(counts)[0]:
            self._said = True
            warn(_wording(dress, structure))


def _wording(dress: Dress, structure: Structure) -> str:
    if dress.fixes_nothing:
        return "the model was trained on no energy, so its own has an unknown offset."
    formula = Formula.from_list(symbols(structure.numbers)).format("hill")
    return (
        f"{structure.id}: the model's dress was fitted on formulas that do not combine to "
        f"{formula}, so its energy has an unknown offset. Compare only energies of one "
        "composition, or train with a dress from isolated atoms."
    )
