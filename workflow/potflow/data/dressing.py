"""Takes a dataset's dress from where its config says: a fit, isolated atoms, or given values."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from potflow.config import Dressing
from potflow.data.catalogue import Catalogue, symbols
from potflow.data.dress import Dress, fit_dress, stated_dress
from potflow.errors import PotflowError, warn
from potflow.structure import Integers

# For each element's symbol, the id and energy of each frame that holds one atom of it.
IsolatedAtoms = Mapping[str, Sequence[tuple[str, float]]]

# In eV: two calculations of one atom agree to this, and no atom is bound by more than that.
_SAME_ENERGY = 1e-3
_STRONGEST_BINDING = 15.0


def isolated_atoms_in(catalogue: Catalogue) -> IsolatedAtoms:
    """Of a source that was given as single atoms alone."""
    found = defaultdict(list)
    for row, name in enumerate(text.decode() for text in catalogue.ids):
        if catalogue.counts[row].sum() != 1 or np.isnan(catalogue.energies[row]):
            raise PotflowError(
                f"{name}: the dress's `source` may hold only single atoms with an energy. "
                "Remove this frame."
            )
        (symbol,) = symbols(catalogue.elements_in(np.array([row])))
        found[symbol].append((name, float(catalogue.energies[row])))
    return found


def choose_dress(
    dressing: Dressing,
    catalogue: Catalogue,
    rows: Integers,
    isolated: IsolatedAtoms,
    energy_unit: float,
    where: str,
) -> Dress:
    """For the elements of `rows`. Given energies are in `energy_unit`; `where` is the setting."""
    elements = catalogue.elements_in(rows)
    offered = dressing.energies or isolated
    lacking = ", ".join(symbol for symbol in symbols(elements) if symbol not in offered)
    if dressing.origin == "auto" and isolated and lacking:
        warn(f"{where}: there is no isolated atom of {lacking}, so the dress is fitted instead.")
    if dressing.origin == "fit" or (dressing.origin == "auto" and lacking):
        return fit_dress(catalogue, rows)
    if lacking:
        what = "its energy" if dressing.energies else "a frame with `config_type=IsolatedAtom`"
        what = "an atom of it to that `source`" if dressing.source else what
        raise PotflowError(f"{where}: has nothing for {lacking}. Add {what}, or use `dress: fit`.")
    if dressing.energies:
        energies = {symbol: energy_unit * value for symbol, value in dressing.energies.items()}
        dress = stated_dress(energies, elements, "given")
    else:
        energies = {symbol: _agreed(isolated[symbol]) for symbol in symbols(elements)}
        dress = stated_dress(energies, elements, "isolated_atoms")
    shares = np.abs(dress.residuals(catalogue)[rows] / catalogue.atoms[rows])
    shares = shares[np.isfinite(shares)]
    if len(shares) and np.median(shares) > _STRONGEST_BINDING:
        warn(
            f"{where}: it leaves about {np.median(shares):.0f} eV for each atom, more than any "
            "binding. Check that it has the unit and the zero of the labels, or use `dress: fit`."
        )
    return dress


def _agreed(frames: Sequence[tuple[str, float]]) -> float:
    (lowest, energy), *_, (highest, other) = sorted([*frames, frames[0]], key=lambda f: f[1])
    if other - energy > _SAME_ENERGY:
        raise PotflowError(
            f"{lowest} and {highest}: isolated atoms of one element, {other - energy:.3g} eV "
            "apart. List one of them in `exclude`."
        )
    return energy
