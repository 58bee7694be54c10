"""NumPy's npz files: those of MD17, rMD17 and sGDML, and any with the usual names."""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from potflow.errors import warn
from potflow.io.archives import ZIP, open_zip
from potflow.io.compression import DAMAGE, damaged, drain
from potflow.io.formats.columns import Column
from potflow.io.formats.layout import GEOMETRY, layout_of
from potflow.io.formats.npy import Npy
from potflow.io.formats.stacked import stacked_frames
from potflow.io.member import Member
from potflow.io.raw import Dialect, Fault, FrameError, RawFrame, at

_SHORT_KEYS = {"energy": "E", "forces": "F"}
_LONG_KEYS = {"energy": "energies"}
_OLD = frozenset({"old_energies", "old_forces"})
_RMD17 = Dialect(
    "rMD17",
    stated={"energy": "kcal/mol", "length": "Å", "forces": "kcal/mol/Å"},
    own_keys=_LONG_KEYS,
    aside=_OLD,
)
_MD17 = Dialect("MD17", usual={"energy": "kcal/mol"}, own_keys=_SHORT_KEYS)
_BARE_LONG = Dialect("npz", asks={"energy": "kcal/mol"}, own_keys=_LONG_KEYS)
_BARE_SHORT = replace(_BARE_LONG, own_keys=_SHORT_KEYS)
_SGDML = replace(_BARE_SHORT, name="sGDML")
# Parts of the published sets are passed around with only these arrays, but so is other data.
_LIKE_MD17 = replace(_MD17, name="npz with MD17's keys", unsure=True)
_LIKE_RMD17 = replace(_LIKE_MD17, name="npz with rMD17's keys", own_keys=_LONG_KEYS)


def recognises(member: Member) -> bool:
    return member.head.startswith(ZIP[0])  # any other zip has been opened as an archive


def read(member: Member) -> Iterator[RawFrame | Fault]:
    name = member.name
    with member.on_disk() as path, open_zip(path, name) as archive:
        _check_sums(archive, name)
        columns = {
            entry.removesuffix(".npy"): Npy(partial(archive.open, entry), f"{name}/{entry}")
            for entry in archive.namelist()
            if entry.endswith(".npy")
        }
        dialect = _dialect(columns)
        try:
            layout = layout_of(columns, dialect)
        except ValueError as error:
            raise FrameError(f"{name}: {error}.") from None
        for cause in layout.misfits:
            warn(f"{name}: an array is not read, as {cause}.")
        frames = stacked_frames(layout, name, dialect)
        if (layout.geometry["positions"], layout.geometry.get("cell")) == ("R", "lattice"):
            frames = _with_cell_in_columns(frames, surely=dialect in (_MD17, _SGDML))
        yield from frames


def _check_sums(archive: zipfile.ZipFile, name: str) -> None:
    """An array's checksum is at its end, by when its garbled rows would have been given out."""
    try:
        for entry in archive.infolist():
            with archive.open(entry) as stream:
                drain(stream)
    except DAMAGE as error:
        raise damaged(name, error) from None


def _dialect(columns: Mapping[str, Column]) -> Dialect:
    def has_molecules_with(*keys: str) -> bool:
        return columns.keys() >= set(keys) and not any(
            key.lower() in GEOMETRY["cell"] for key in columns
        )

    if "R" not in columns or {"nuclear_charges", "coords"} <= columns.keys():
        if "old_energies" in columns:
            return _RMD17
        alike = has_molecules_with("nuclear_charges", "coords", "energies", "forces")
        return _LIKE_RMD17 if alike else _BARE_LONG
    if "old_energies" in columns:
        return replace(_RMD17, own_keys=_SHORT_KEYS)
    if columns.keys() & {"e_unit", "r_unit"}:
        return _SGDML
    if columns.keys() >= {"theory", "name"}:
        return _MD17
    return _LIKE_MD17 if has_molecules_with("z", "R", "E", "F") else _BARE_SHORT


def _with_cell_in_columns(
    frames: Iterator[RawFrame | Fault], surely: bool
) -> Iterator[RawFrame | Fault]:
    """As sGDML has it. Other programs have borrowed its names, but not this habit."""
    for frame in frames:
        if isinstance(frame, RawFrame):
            if not surely and (abs(frame.cell - frame.cell.T) > 1e-9).any():
                raise FrameError(
                    f"{at(frame.file, frame.number)}: `lattice` may have its vectors in columns, "
                    "as sGDML's has, or in rows. Save it as `cell`, with a vector in each row."
                )
            frame.cell = frame.cell.T
        yield frame
