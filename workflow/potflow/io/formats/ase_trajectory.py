"""ASE's .traj: a table of offsets, each to the JSON of a frame, which points to its arrays."""

import os
import struct
from collections.abc import Iterator
from typing import IO, Any

from potflow.io.compression import open_file
from potflow.io.formats.ase_values import (
    DAMAGE,
    RESULTS,
    array_at,
    damaged_frame,
    decoder,
    stored_frame,
)
from potflow.io.limits import MAX_ATOMS
from potflow.io.member import Member
from potflow.io.raw import Dialect, Fault, FrameError, RawFrame

# ASE works in eV and Å, but nothing keeps a script from storing other units.
_DIALECT = Dialect("ASE trajectory", twins=True)
_MAGIC = (b"- of UlmASE-Trajectory", b"AFFormatASE-Trajectory")
_PICKLED = b"PickleTrajectory"
_MAX_BYTES = 3 * 8 * MAX_ATOMS
_DECODER = decoder()


def recognises(member: Member) -> bool:
    return member.head.startswith((*_MAGIC, _PICKLED))


class _File:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._size = stream, stream.seek(0, os.SEEK_END)

    def read(self, start: int, count: int) -> bytes:
        if not 0 <= start <= start + count <= self._size:
            raise ValueError("it points past the end of the file")
        if count > _MAX_BYTES:
            raise ValueError(f"it is larger than a frame of {MAX_ATOMS:,} atoms")
        self._stream.seek(start)
        return self._stream.read(count)

    def integer(self, start: int) -> int:
        return struct.unpack("<q", self.read(start, 8))[0]

    def item(self, start: int) -> dict[str, Any]:
        item = _DECODER.decode(self.read(start + 8, self.integer(start)).decode())
        if not item.get("_little_endian", True):
            raise ValueError("it is big-endian, which `ase convert` can mend")
        return item

    def value(self, item: dict[str, Any], key: str) -> Any:
        """A name that ends in a dot is of an array that lies elsewhere."""
        if f"{key}." in item:
            return array_at(self.read, *item[f"{key}."]["ndarray"])
        return item[key]


def read(member: Member) -> Iterator[RawFrame | Fault]:
    name = member.name
    if member.head.startswith(_PICKLED):
        raise FrameError(
            f"{name}: this old kind of trajectory is a pickle, which could run any code. "
            "If you trust it, convert it with `python -m ase.io.trajectory`."
        )
    with member.on_disk() as path, open_file(path) as buffered:
        file, first = _File(buffered.raw), None  # type: ignore[arg-type]
        number = 0
        try:
            count, table = file.integer(32), file.integer(40)
            if count < 1:
                raise FrameError(f"{name}: has no frames. Check the run, or leave the file out.")
            for number in range(count):
                item = file.item(file.integer(table + 8 * number))
                first = first or item
                try:
                    yield _frame(file, item, first, name, number)
                except DAMAGE as error:
                    yield damaged_frame(name, number, error)
        except DAMAGE as error:
            yield damaged_frame(name, number, error)


def _frame(
    file: _File, item: dict[str, Any], first: dict[str, Any], name: str, number: int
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
