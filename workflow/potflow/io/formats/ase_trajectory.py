"""ASE's .traj: a ULM file with an item for each frame."""

from collections.abc import Iterator
from typing import Any

from potflow.io.compression import open_file
from potflow.io.formats.ase_values import DAMAGE, RESULTS, damaged_frame, stored_frame
from potflow.io.formats.ulm import Ulm
from potflow.io.member import Member
from potflow.io.raw import Dialect, Fault, FrameError, RawFrame

# ASE works in eV and Å, but nothing keeps a script from storing other units.
_DIALECT = Dialect("ASE trajectory", twins=True)
_MAGIC = (b"- of UlmASE-Trajectory", b"AFFormatASE-Trajectory")
_PICKLED = b"PickleTrajectory"


def recognises(member: Member) -> bool:
    return member.head.startswith((*_MAGIC, _PICKLED))


def read(member: Member) -> Iterator[RawFrame | Fault]:
    name = member.name
    if member.head.startswith(_PICKLED):
        raise FrameError(
            f"{name}: this old kind of trajectory is a pickle, which could run any code. "
            "If you trust it, convert it with `python -m ase.io.trajectory`."
        )
    with member.on_disk() as path, open_file(path) as buffered:
        file, first = Ulm(buffered.raw), None  # type: ignore[arg-type]
        number = 0
        try:
            if (count := file.count()) < 1:
                raise FrameError(f"{name}: has no frames. Check the run, or leave the file out.")
            for number in range(count):
                item = file.item(number)
                first = first or item
                try:
                    yield _frame(file, item, first, name, number)
                except DAMAGE as error:
                    yield damaged_frame(name, number, error)
        except DAMAGE as error:
            yield damaged_frame(name, number, error)


def _frame(
    file: Ulm, item: dict[str, Any], first: dict[str, Any], name: str, number: int
) -> RawFrame:
    # Elements and periodicity are written again only once they have changed.
    header = item if item.keys() & {"numbers.", "numbers", "pbc"} else first
    atoms = {key: file.value(header, key) for key in ("numbers", "pbc")}
    atoms |= {key: file.value(item, key) for key in ("positions", "cell")}
    held = item.get("calculator.", {})
    results = {key: file.value(held, key) for key in RESULTS if key in held or f"{key}." in held}
    groups = {"calculator": results, "info": item.get("info", {})}
    if "charges." in item:
        groups["atoms"] = {"initial_charges": file.value(item, "charges")}
    return stored_frame(name, number, _DIALECT, atoms, groups)
