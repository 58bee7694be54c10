"""What VASP's OUTCAR and vasprun.xml have in common."""

from potflow.errors import note

UNITS = {"energy": "eV", "length": "Å", "forces": "eV/Å", "stress": "kbar"}


def has_converged(iterations: int, nelm: float, change: float, ediff: float) -> bool:
    """`change` is that of the energy in the last iteration, which may just have been enough."""
    # EDIFF = 0 asks for NELM iterations whatever happens, so a usual tolerance judges them.
    return iterations < nelm or (iterations > 1 and abs(change) < (ediff or 1e-6))


def note_learned(file: str, count: int) -> None:
    if count:
        note(
            f"{file}: {count} results of VASP's machine-learned force field are not DFT: not read."
        )
