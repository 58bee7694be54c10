"""What a CP2K log says of a run as a whole: its kind, atoms, cell and charge."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from ase.geometry import cellpar_to_cell
from numpy.typing import NDArray

from potflow.structure import Floats

SINGLE_POINTS = ("ENERGY", "ENERGY_FORCE", "WAVEFUNCTION_OPTIMIZATION", "WFN_OPT")
_FIXED_ENSEMBLES = ("NVE", "NVT", "LANGEVIN", "ISOKIN", "NVT_ADIABATIC")
_ROUNDING = 1e-3  # Å: the last digit of a printed vector


@dataclass(eq=False)
class Setup:
    """The cell is that at the start, in Å and degrees. `fault` is why a part was unreadable."""

    run_type: str = ""
    ensemble: str = ""
    size: int | None = None
    charge: float | None = None
    numbers: NDArray[np.uint8] | None = None
    positions: Floats | None = None
    has_ghosts: bool = False
    vectors: dict[str, Floats] = field(default_factory=dict)
    lengths: dict[str, float] = field(default_factory=dict)  # if they have more digits
    angles: dict[str, float] = field(default_factory=dict)
    periodicity: dict[str, str] = field(default_factory=dict)  # by section: CELL or POISSON
    fault: str | None = None
    ended: bool = False

    @property
    def keeps_cell(self) -> bool:
        return self.run_type in ("GEO_OPT", "GEOMETRY_OPTIMIZATION") or (
            self.ensemble in _FIXED_ENSEMBLES
        )

    @property
    def changes_cell(self) -> bool:
        return self.run_type == "CELL_OPT" or self.ensemble.startswith(("NP", "MSST", "HYDRO"))

    @property
    def pbc(self) -> list[bool]:
        # Only electrostatics reaches across a vacuum, and CELL is often left at its default.
        axes = self.periodicity.get("POISSON") or self.periodicity.get("CELL", "XYZ")
        return [axis in axes for axis in "XYZ"]

    @property
    def cell_is_rough(self) -> bool:
        return len(self.lengths) < 3

    @cached_property
    def cell(self) -> Floats | None:
        """The vectors have three decimals. Lengths and angles may have more, and restore them."""
        if len(self.vectors) < 3:
            return None
        rough = np.array([self.vectors[axis] for axis in "abc"])
        if self.cell_is_rough or len(self.angles) < 3:
            return rough
        lengths = [self.lengths[axis] for axis in "abc"]
        angles = [self.angles[name] for name in ("alpha", "beta", "gamma")]
        try:
            with np.errstate(all="raise"):
                fine = cellpar_to_cell([*lengths, *angles])
        except (AssertionError, ArithmeticError):
            return rough
        if np.abs(fine - rough).max() > _ROUNDING:
            fine[2] *= [1, 1, np.sign(np.linalg.det(rough))]
            left, _, right = np.linalg.svd(fine.T @ rough)
            fine = fine @ left @ right
        return fine if np.abs(fine - rough).max() <= _ROUNDING else rough
