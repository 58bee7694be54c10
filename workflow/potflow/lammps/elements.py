"""Which element each of LAMMPS' atom types is."""

from collections.abc import Collection, Sequence

from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from potflow.data.catalogue import symbols
from potflow.errors import PotflowError

UNKNOWN = 0
HOW_TO_STATE = "Name the element of each type, as in `pair_coeff * * O H`."

# In u. Inputs round 28.085 to 28, but the closer bound tells Ar from Ca.
_TOLERANCES = (0.02, 0.1)


def stated_elements(names: Sequence[str], types: int, known: Collection[int]) -> list[int]:
    for name in names:
        if not atomic_numbers.get(name):
            raise PotflowError(f"`{name}` is no element. {HOW_TO_STATE}")
        if atomic_numbers[name] not in known:
            raise PotflowError(unseen(atomic_numbers[name], known))
    if len(names) != types:
        raise PotflowError(
            f"the box has {types} atom type{'s' * (types > 1)}, and the elements are "
            f"{' '.join(names)}. Name one for each type."
        )
    return [atomic_numbers[name] for name in names]


def element_of_mass(mass: float, known: Collection[int]) -> int:
    """The one element that weighs this, or UNKNOWN."""
    if mass == 1:
        return UNKNOWN  # what an input gives every type when masses do not matter to it
    for tolerance in _TOLERANCES:
        near = [z for z in range(1, len(atomic_masses)) if abs(atomic_masses[z] - mass) < tolerance]
        if len(near) > 1:
            near = [z for z in near if z in known]
        if len(near) == 1:
            return near[0]
    return UNKNOWN


def unseen(number: int, known: Collection[int]) -> str:
    return (
        f"the model has not seen {chemical_symbols[number]}, only "
        f"{', '.join(symbols(sorted(known)))}. Check the types, or train one on data that has it."
    )
