"""HDF5 files of ANI-1, ANI-1x, ANI-1ccx and ANI-2x: a group for each molecule, formula or size."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, reduce

import numpy as np

from potflow.errors import note
from potflow.io import names
from potflow.io.compression import damaged
from potflow.io.formats import hdf5
from potflow.io.formats.layout import layout_of
from potflow.io.formats.stacked import stacked_frames
from potflow.io.formats.stated import dialect_of
from potflow.io.lookalikes import likeness
from potflow.io.member import Member
from potflow.io.raw import Dialect, Fault, FrameError, RawFrame, at
from potflow.io.values import as_text

_ANI = Dialect("ANI", usual={"energy": "Hartree", "length": "Å"}, own_keys={"energy": "energies"})
_NOT_HARTREE = re.compile("ev|kcal|kj|ry", re.IGNORECASE)
_POSITIONS = "coordinates"
_ELEMENTS = {"species", "atomic_numbers"}
_HIGH_ENERGY = ("coordinatesHE", "energiesHE")
# ANI-1 spells its SMILES with a row for each letter.
_UNREAD = (*_HIGH_ENERGY, "smiles")


def recognises(member: Member) -> bool:
    return (
        member.head.startswith(hdf5.MAGIC)
        and not names.is_clutter(member.place.rpartition("/")[2])
        and not member.place.endswith(".weights.h5")
    )


def read(member: Member) -> Iterator[RawFrame | Fault]:
    with member.on_disk() as path:
        try:
            with closing(hdf5.groups_of(path)) as groups:
                yield from _frames(groups, member.name)
        except hdf5.UnfitError as error:
            raise FrameError(f"{member.name}: {error}.") from None
        except hdf5.DAMAGE as error:
            raise damaged(member.name, error) from None


def _frames(groups: Iterable[hdf5.Group], file: str) -> Iterator[RawFrame | Fault]:
    number = high = 0
    for group, datasets, attributes in groups:
        if high_energy := datasets.get(_HIGH_ENERGY[0]):
            high += sum(high_energy.shape[:1])
        positions = datasets.get(_POSITIONS)
        if not (positions or datasets.keys() & _ELEMENTS) or (positions and 0 in positions.shape):
            continue
        # Other sets, such as SPICE and Transition1x, differ in these names and in their units.
        if not (positions and datasets.keys() & _ELEMENTS):
            raise _not_ani(f"{at(file, number)}: group `{group}` has {', '.join(datasets)}")
        columns = {key: own for key, own in datasets.items() if key not in _UNREAD}
        dialect = _dialect(reduce(dialect_of, attributes, _ANI), tuple(columns), _units(columns))
        try:
            layout = layout_of(columns, dialect)
            if layout.misfits:
                raise ValueError(layout.misfits[0])
        except ValueError as error:
            raise FrameError(f"{at(file, number)}: in group `{group}`, {error}.") from None
        for frame in stacked_frames(layout, file, dialect, number):
            if dialect.by_level and isinstance(frame, RawFrame):
                # NaN throughout marks forces that were not computed, though the energy may be.
                frame.arrays = {k: a for k, a in frame.arrays.items() if not np.isnan(a).all()}
            yield frame
        number += layout.frames
    if not number:
        raise _not_ani(f"{file}: no group has a frame")
    if high:
        note(
            f"{file}: {high:,} high-energy frames (`{_HIGH_ENERGY[0]}`) are not read, as they "
            "are no part of ANI-1's training set."
        )


def _not_ani(cause: str) -> FrameError:
    return FrameError(
        f"{cause}, but HDF5 is read only in ANI's layout, with `coordinates` beside `species` or "
        "`atomic_numbers`. Convert the file, or move it out of the source."
    )


def _units(columns: Mapping[str, hdf5.Dataset]) -> tuple[tuple[str, str], ...]:
    """Those that datasets state, as some of other people's files in this layout do."""
    keys = (
        key
        for key in columns
        if key == _POSITIONS
        or any(likeness(label, key) for label in ("energy", "forces", "stress"))
    )
    return tuple((key, as_text(unit)) for key in keys if (unit := columns[key].unit()) is not None)


@lru_cache(maxsize=64)
def _dialect(outer: Dialect, keys: tuple[str, ...], units: tuple[tuple[str, str], ...]) -> Dialect:
    by_key = dict(units)
    length = {"length": by_key.pop(_POSITIONS)} if _POSITIONS in by_key else {}
    said = [*outer.stated.values(), *by_key.values()]
    return replace(
        outer,
        stated={**outer.stated, **length},
        stated_by_key={**outer.stated_by_key, **by_key},
        # Beside forces in eV/Å, an energy with no unit is hardly in Hartree.
        unsure=outer.unsure or any(_NOT_HARTREE.search(unit) for unit in said),
        aside=frozenset(key for key in keys if key.endswith((".corr_energy", "-corrections"))),
        by_level=any(key.endswith((".energy", ".energies", ".forces")) for key in keys),
    )
