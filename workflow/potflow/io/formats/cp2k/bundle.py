"""CP2K: the runs and single points of one folder."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path

from potflow.errors import warn
from potflow.io.formats.cp2k.companions import companions_of
from potflow.io.formats.cp2k.files import Folder, kind_of, sort_out
from potflow.io.formats.cp2k.history import History
from potflow.io.formats.cp2k.log import evaluations_of
from potflow.io.formats.cp2k.points import single_point
from potflow.io.formats.cp2k.run import Joiner
from potflow.io.formats.cp2k.setup import SINGLE_POINTS
from potflow.io.member import Kept, Member
from potflow.io.raw import Fault, RawFrame, at
from potflow.io.remarks import Remarks

_REFUSED = {
    "forces": (
        "CP2K's forces, with no positions that are certain to be theirs. Put the two side by "
        "side, as NAME-pos-1.xyz and NAME-frc-1.xyz"
    ),
    "unknown": (
        "a CP2K file whose numbers do not look like positions. Name it NAME-frc-1.xyz if it has "
        "the forces of NAME-pos-1.xyz, or NAME-vel-1.xyz if it has the velocities"
    ),
    "copy": "these positions lie beside it a second time, packed otherwise. Keep one",
}
_KINETIC_STRESS = (
    "not read, as the stress of MD includes the kinetic part and is no label. "
    "FORCE_EVAL/PRINT/STRESS_TENSOR prints the potential part to the log"
)
_NOT_READ = {
    "cells": "CP2K's cells, which go with no positions. Name it NAME-1.cell for NAME-pos-1.xyz",
    "printout": (
        "a table that CP2K printed to a file of its own. With no energy in it, nothing tells "
        "which structure it is of. Have it printed to the log"
    ),
}


def bundle_of(member: Member) -> str | None:
    return member.place.rpartition("/")[0] if kind_of(member.head, member.place) else None


def companions(member: Member) -> list[Path]:
    return companions_of(member)


def read(members: Sequence[Kept], remarks: Remarks) -> Iterator[RawFrame | Fault]:
    folder = sort_out(members)
    yield from _not_read(folder, remarks)
    with closing(History(folder.logs)) as history:
        with_steps = []
        for index, log in enumerate(folder.logs):
            with_steps.append((yield from _single_points(log, index, history, remarks)))
        for run in folder.runs:
            yield from Joiner(run, history, remarks).frames()
            history.close()
    for index, (log, run_type) in enumerate(zip(folder.logs, with_steps, strict=True)):
        if run_type and index not in history.used:
            yield from _without_positions(log, *run_type, bool(folder.runs))


def _single_points(
    log: Kept, index: int, history: History, remarks: Remarks
) -> Generator[RawFrame | Fault, None, tuple[str, int] | None]:
    """Other runs go into `history`. Returns the type of the last of them, and the frames' count."""
    count, run_type = 0, None
    for setup, run in groupby(enumerate(evaluations_of(log)), lambda item: item[1].setup):
        if setup.run_type in SINGLE_POINTS or not setup.run_type:
            yield single_point(log.name, count, [one for _, one in islice(run, 2)], remarks)
            count += 1
        else:
            run_type = setup.run_type
            for number, evaluation in run:
                history.add(index, number, evaluation)
    return (run_type, count) if run_type else None


def _without_positions(log: Kept, run_type: str, number: int, others: bool) -> Iterator[Fault]:
    if others:
        warn(
            f"{log.name}: none of the energies of this {run_type} run is in the positions beside "
            "it, so it is not used. If it is their log, check that it is whole."
        )
    else:
        yield Fault(
            log.name,
            number,
            f"{at(log.name, number)}: the log of a CP2K {run_type} run does not have the positions "
            "of its steps. Put the run's NAME-pos-1.xyz beside it, or remove the log.",
        )


def _not_read(folder: Folder, remarks: Remarks) -> Iterator[Fault]:
    for run in folder.runs:
        if run.cells and not run.cells_by_name:
            warn(
                f"{run.cells.name}: taken for the cells of {run.positions.name}, as there are no "
                "others. If it is another run's, move it away."
            )
    for role, file in [*folder.strays, *(one for run in folder.runs for one in run.unread)]:
        if role in _REFUSED:
            yield Fault(file.name, 0, f"{at(file.name, 0)}: {_REFUSED[role]}.")
        elif role in _NOT_READ:
            remarks.add(file.name, f"not read: {_NOT_READ[role]}", of="files")
        elif role == "stress":
            remarks.add(file.name, _KINETIC_STRESS, grave=False, of="files")
        elif not folder.runs:
            warn(f"{file.name}: CP2K's {role}, with no positions (NAME-pos-1.xyz) beside them.")
