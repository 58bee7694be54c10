"""The frames of CP2K's single points, whose logs hold the positions too."""

from collections.abc import Sequence

from potflow.io.formats.cp2k.labels import add_labels, add_setup, dialect_of
from potflow.io.formats.cp2k.log import Evaluation
from potflow.io.raw import Fault, RawFrame, at
from potflow.io.remarks import Remarks

_UNENDED = "the log stops before the run's end, so labels may be missing. Check that it is whole"


def single_point(
    file: str, number: int, evaluations: Sequence[Evaluation], remarks: Remarks
) -> RawFrame | Fault:
    """`evaluations` are the first of one run."""
    point, setup = evaluations[0], evaluations[0].setup
    if cause := _unfit(evaluations):
        return Fault(file, number, f"{at(file, number, point.line)}: {cause}.")
    assert point.energy is not None
    frame = RawFrame(file, number, dialect_of(), setup.numbers, setup.positions, line=point.line)
    frame.converged = point.converged
    add_labels(frame, point.energy, None, point, remarks)
    add_setup(frame, setup, True, remarks)
    if not setup.ended:
        remarks.add(frame.where, _UNENDED)
    return frame


def _unfit(evaluations: Sequence[Evaluation]) -> str | None:
    point, setup = evaluations[0], evaluations[0].setup
    if point.energy is None:
        why = "" if point.converged else ", as its SCF did not converge"
        return f"the CP2K log ends before any energy{why}. Repeat the calculation, or remove it"
    if fault := setup.fault or point.fault:
        return fault
    if len(evaluations) > 1 or point.method != "QS":
        return (
            "the run is not one Quickstep calculation, so its energy may not be that of the "
            "atoms that it prints. Convert it to extxyz"
        )
    if setup.positions is None:
        return (
            "the CP2K log has no coordinates in Å. Run it with PRINT_LEVEL MEDIUM or "
            "SUBSYS/PRINT/ATOMIC_COORDINATES, or join it to its positions as extxyz"
        )
    if setup.has_ghosts:
        return "it has ghost atoms, which a potential cannot describe. Remove the log"
    if 0 < len(setup.vectors) < 3:
        return "the cell lacks a vector. Copy the log again"
    if point.forces is None and setup.run_type == "ENERGY_FORCE" and not setup.ended:
        return "the log ends before the forces. Copy it again, or repeat the calculation"
    return None
