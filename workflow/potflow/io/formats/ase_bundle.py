"""ASE's bundle trajectories: a folder for each frame, with a ULM file for each array."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from potflow.errors import warn
from potflow.io.compression import BUFFER_BYTES
from potflow.io.formats.ase_values import DAMAGE, damaged_frame, stored_frame
from potflow.io.formats.ulm import Ulm
from potflow.io.limits import MAX_ATOMS
from potflow.io.member import Kept, Member
from potflow.io.raw import Dialect, Fault, FrameError, RawFrame
from potflow.io.remarks import Remarks

_DIALECT = Dialect("ASE bundle")
_ARRAY = re.compile(r"(?P<bundle>.*)/F(?P<frame>\d{1,9})/(?P<name>\w+)\.ulm", re.DOTALL)
_MAX_BYTES = 32 * MAX_ATOMS
_FIXED_ATOMS = (
    "a bundle has its forces with the constraints applied, so they are left out. "
    "An ordinary `Trajectory` keeps them"
)


def bundle_of(member: Member) -> str | None:
    folder, _, name = member.place.rpartition("/")
    if name.endswith(".ulm") and (match := _ARRAY.fullmatch(member.place)):
        return match["bundle"]
    is_metadata = name == "metadata.json" and b'"BundleTrajectory"' in member.head
    return folder if is_metadata or (name == "frames" and member.head.strip().isdigit()) else None


def companions(member: Member) -> list[Path]:
    assert member.path
    folder = member.path.parent / ".." if member.place.endswith(".ulm") else member.path.parent
    return [*folder.glob("frames"), *folder.glob("F*/*.ulm")]


def read(members: Sequence[Kept], remarks: Remarks) -> Iterator[RawFrame | Fault]:
    frames: dict[int, dict[str, Kept]] = defaultdict(dict)
    for member in members:
        if match := _ARRAY.fullmatch(member.place):
            frames[int(match["frame"])][match["name"]] = member
    counter = next((member for member in members if member.place.endswith("/frames")), None)
    if counter and len(members) == 1:
        warn(f"{counter.name}: not read, as no frames of an ASE bundle lie beside it.")
        return
    if not (counter and frames):
        raise FrameError(
            f"{members[0].name}: is of an ASE bundle that lacks its file `frames`, or has no frame "
            "in ULM files. Copy the whole folder again, or convert it with `ase convert`."
        )
    name = counter.name.rpartition("/")[0] or counter.place.split("/")[-2]
    # ASE counts a frame once it is whole.
    for number in range(int(counter.head[:18])):
        if number not in frames:
            yield damaged_frame(name, number, KeyError(f"F{number}"))
            return
        try:
            yield _frame(frames[number], frames[0], name, number, remarks)
        except DAMAGE as error:
            yield damaged_frame(name, number, error)


def _frame(
    own: Mapping[str, Kept], first: Mapping[str, Kept], name: str, number: int, remarks: Remarks
) -> RawFrame:
    small = _values(own["smalldata"])
    atoms = {
        "numbers": _array(own.get("numbers") or first["numbers"]),
        "positions": _array(own["positions"]),
        "cell": small["cell"],
        "pbc": small["pbc"],
    }
    forces = _array(own["forces"]) if "forces" in own else None
    fixed = forces is not None and bool(small.get("constraints"))
    forces = None if fixed else forces
    results = {"energy": small.get("energy"), "stress": small.get("stress"), "forces": forces}
    frame = stored_frame(name, number, _DIALECT, atoms, {"calculator": results})
    if fixed:
        remarks.add(frame.where, _FIXED_ATOMS)
    return frame


def _values(member: Kept) -> dict[str, Any]:
    with member.open() as stream:
        file = Ulm(io.BytesIO(_content(stream)))
    item = file.item(0)
    return {key: file.value(item, key) for key in (own.removesuffix(".") for own in item)}


def _content(stream: IO[bytes]) -> bytes:
    """In pieces, as one read would allocate for the limit."""
    pieces = iter(lambda: stream.read(BUFFER_BYTES), b"")
    return b"".join(islice(pieces, 1 + _MAX_BYTES // BUFFER_BYTES))


def _array(member: Kept) -> Any:
    values = _values(member)
    if not values["all_identical"]:
        return values["data"]
    if not 0 < math.prod(map(int, values["shape"])) <= 3 * MAX_ATOMS:
        raise ValueError("an array has an impossible shape")
    return np.full(values["shape"], values["data"])
