"""DeePMD's systems: a folder with `type.raw`, and frames in `*.raw` or in `set.*/*.npy`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from potflow.errors import warn
from potflow.io import names
from potflow.io.formats.deepmd_tables import Misfit, Rows, count_lines, lines_of, rows_of
from potflow.io.limits import MAX_ATOMS
from potflow.io.member import Kept, Member
from potflow.io.raw import Dialect, Fault, FrameError, RawFrame, at
from potflow.io.remarks import Remarks
from potflow.io.values import parse_elements, parse_floats, to_floats

_DEEPMD = Dialect(
    "DeePMD", stated={"energy": "eV", "length": "Å", "forces": "eV/Å", "virial": "eV"}, twins=True
)
_MIXED = "real_atom_types"
_OF_FRAMES = f"coord|box|energy|force|virial|{_MIXED}"
_FILE = re.compile(
    rf"(?P<system>.*)/(?:(?P<set>set\.[^/]*)/(?P<array>{_OF_FRAMES})\.npy"
    rf"|(?P<text>type|type_map|{_OF_FRAMES})\.raw|nopbc)",
    re.IGNORECASE | re.DOTALL,
)
_SHARED = ("type.raw", "type_map.raw", "nopbc")
_VIRTUAL = -1


def bundle_of(member: Member) -> str | None:
    if not member.place[-5:].lower().endswith((".raw", ".npy", "nopbc")):
        return None
    match = _FILE.fullmatch(member.place)
    return match["system"] if match else None


def companions(member: Member) -> Iterator[Path]:
    """The whole system, so that a frame has one id however it was reached."""
    assert member.path
    folder = member.path.parent
    if member.place.lower().endswith(".npy"):
        folder = folder.parent if folder.name not in ("", "..") else folder / ".."
    for path in (*folder.glob("*"), *folder.glob("[sS][eE][tT].*/*")):
        inside = names.uncompressed(path.relative_to(folder).as_posix())
        if (match := _FILE.fullmatch(f"/{inside}")) and not match["system"]:
            yield path


def shared_by_set(folder: Path) -> list[Path]:
    """If `folder` is a set, the files above it that give its elements and periodicity."""
    if not _is_set(folder.resolve()):
        return []
    above = folder.parent if _is_set(folder) else folder / ".."
    return [p for p in sorted(above.glob("*")) if names.uncompressed(p.name).lower() in _SHARED]


def _is_set(path: Path) -> bool:
    return path.name.lower().startswith("set.") and any(path.glob("[cC][oO][oO][rR][dD].*"))


def read(members: Sequence[Kept], remarks: Remarks) -> Iterator[RawFrame | Fault]:
    sets: dict[str, dict[str, Kept]] = defaultdict(dict)
    for member in members:
        match = _FILE.fullmatch(member.place)
        assert match
        sets[match["set"] or ""][(match["array"] or match["text"] or "nopbc").lower()] = member
    top = sets.pop("", {})
    if "type" not in top:
        raise FrameError(
            f"{members[0].name}: is of a DeePMD system, but no type.raw was found with it. "
            "Give the system's whole folder as the source."
        )
    file = top["type"].name.rpartition("/")[0] or top["type"].place.split("/")[-2]
    system = _System(file, top)
    # Sets are made from the raw files, which are often left beside them.
    parts = {f"{file}/{name}": files for name, files in sets.items()} or {file: top}
    mixed = any(_MIXED in files for files in parts.values())
    # A frame's number in its system counts the sets before it, so without those it has none.
    apart = bool(sets) and any(
        path.name not in sets and _is_set(path)
        for path in top["type"].path.parent.glob("[sS][eE][tT].*")
    )
    total = 0
    for part, files in parts.items():
        name, first = (part, total) if apart else (file, 0)
        tables = system.tables(part, files, mixed, ".npy" if sets else ".raw")
        for row in zip(*(table.rows for table in tables.values()), strict=True):
            number = total - first
            try:
                yield system.frame(name, number, dict(zip(tables, row, strict=True)))
            except ValueError as error:
                yield Fault(name, number, f"{at(name, number)}: {error}.")
            total += 1
    if not total:
        raise FrameError(f"{file}: holds no frame. Remove it, or copy it again.")
    if sets and "coord" in top and (raw := count_lines(top["coord"], 3 * system.size)) != total:
        warn(f"{file}: its sets have {total} frames, and are read, but coord.raw has {raw}.")


class _System:
    def __init__(self, file: str, top: Mapping[str, Kept]) -> None:
        if "type_map" not in top:
            raise FrameError(
                f"{file}: has no type_map.raw, so its elements are unknown. Write that file beside "
                "type.raw, with the symbols of types 0, 1, ... in order, as in `O H`."
            )
        self._file, self._periodic = file, "nopbc" not in top
        self._symbols = _words(top["type_map"])
        try:
            types = parse_floats(_words(top["type"]), "type.raw")
            self._types, self.size = types, len(types)
            self._numbers: NDArray[np.uint8] | None = None
        except ValueError as error:
            raise FrameError(f"{file}: {error}.") from None

    def tables(
        self, part: str, files: Mapping[str, Kept], mixed: bool, suffix: str
    ) -> dict[str, Rows]:
        widths = {"coord": 3 * self.size, "energy": 1, "force": 3 * self.size}
        widths |= {"box": 9, "virial": 9} if self._periodic else {}
        widths |= {_MIXED: self.size} if mixed else {}
        for key in ("coord", "box", _MIXED):
            if key in widths and key not in files:
                other = ", or add an empty file `nopbc` beside type.raw if it is not periodic"
                raise FrameError(
                    f"{part}: has no {key}{suffix}. Copy it there{other if key == 'box' else ''}."
                )
        if not mixed and self._numbers is None:
            try:
                self._numbers = self._elements(self._types, "type.raw")
            except ValueError as error:
                raise FrameError(f"{self._file}: {error}.") from None
        tables = {key: rows_of(files[key], width) for key, width in widths.items() if key in files}
        coord = tables["coord"]
        for table in tables.values():
            if table.frames != coord.frames:
                raise FrameError(
                    f"{coord.name}: has {coord.frames} frames, but {table.name} has "
                    f"{table.frames}. One is cut short or of another run: copy them again."
                )
        return tables

    def frame(self, file: str, number: int, row: dict[str, Any]) -> RawFrame:
        for value in row.values():
            if isinstance(value, Misfit):
                raise ValueError(f"{value.cause}. Check that row, and type.raw")
        numbers = self._numbers
        if _MIXED in row:
            types = to_floats(row[_MIXED], _MIXED)
            real = types != _VIRTUAL
            numbers = self._elements(types[real], _MIXED)
            for key in row.keys() & {"coord", "force"}:
                row[key] = to_floats(row[key], key).reshape(-1, 3)[real]
        info = {key: value for key, value in row.items() if key in ("energy", "virial")}
        arrays = {"force": row["force"]} if "force" in row else {}
        geometry = numbers, row["coord"], row.get("box"), self._periodic
        return RawFrame(file, number, _DEEPMD, *geometry, info, arrays)

    def _elements(self, types: NDArray[np.float64], source: str) -> NDArray[np.uint8]:
        """Only the types in use need be elements."""
        used, places = np.unique(types, return_inverse=True)
        for kind in used:
            if not (0 <= kind < len(self._symbols) and kind % 1 == 0):
                raise ValueError(
                    f"{source} has type {kind:g}, but type_map.raw names {len(self._symbols)} "
                    "types, counted from 0. Mend one of them"
                )
        try:
            return parse_elements(self._symbols[int(kind)] for kind in used)[places]
        except ValueError as error:
            raise ValueError(f"in type_map.raw, {error}") from None


def _words(member: Kept) -> list[bytes]:
    every = (word for line in lines_of(member, MAX_ATOMS // 8) for word in line.split())
    words = list(islice(every, MAX_ATOMS + 1))
    if not 0 < len(words) <= MAX_ATOMS:
        cause = f"has over {MAX_ATOMS:,} entries, which is past the limit" if words else "empty"
        raise FrameError(f"{member.name}: {cause}. Check it, or copy it again.")
    return words
