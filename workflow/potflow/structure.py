"""One frame with its labels, in eV and Å."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


@dataclass(slots=True)
class Structure:
    """A label that the source lacks is None, never zero.

    `id` is `<file>@<frame>`. `positions` and `forces` are (atoms, 3), `cell` has a lattice vector
    in each row, and `stress` is (6,), with ASE's sign and Voigt order.
    """

    id: str
    numbers: NDArray[np.uint8]
    positions: Floats
    cell: Floats = field(default_factory=lambda: np.zeros((3, 3)))
    pbc: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(3, dtype=bool))
    energy: float | None = None
    forces: Floats | None = None
    stress: Floats | None = None
    config_type: str = ""
