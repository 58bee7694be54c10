"""Tells forces that a constraint has zeroed from those that are zero by symmetry."""

import numpy as np

from potflow.structure import Floats

_NO_NET_FORCE = 1e-5


def has_fixed_components(forces: Floats, positions: Floats) -> bool:
    """For a code that prints zero along whichever axes an atom is fixed. Both are (atoms, 3)."""
    zero = forces == 0
    if not zero.any():
        return False
    # A symmetry that leaves one atom no force along an axis leaves no net force along it either.
    if (zero.any(axis=0) & (np.abs(forces.sum(axis=0)) > _NO_NET_FORCE)).any():
        return True
    # With every atom fixed along an axis, none is left to be unbalanced. A symmetry would have
    # put them all on a few mirror planes.
    flat = zero.all(axis=0)
    if flat.all() or zero[:, ~flat].any():
        return False
    heights = (len(np.unique(own.round(4))) for own in np.asarray(positions).T[flat])
    return any(count > max(2, len(forces) / 2) for count in heights)
