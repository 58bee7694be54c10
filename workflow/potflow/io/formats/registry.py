"""Every format, and how a file is matched to one."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from potflow.io.formats import (
    ani,
    ase_bundle,
    ase_codes,
    ase_database,
    ase_geometry,
    ase_trajectory,
    deepmd,
    lammps,
    npz,
    outcar,
    pinn,
    runner,
    vasprun,
    xsf,
    xyz,
)
from potflow.io.formats.cp2k import bundle as cp2k
from potflow.io.frames import Frame
from potflow.io.member import Kept, Member
from potflow.io.raw import Fault, FrameError, RawFrame
from potflow.io.remarks import Remarks

AnyFrame = Frame | RawFrame | Fault


class Format(Protocol):
    """A module that reads one file. Frames are numbered from 0, in the file's order.

    A bad frame that can be stepped over is yielded as a Fault. A FrameError ends the file.
    """

    def recognises(self, member: Member) -> bool:
        """From its `head` and `place` alone, and quickly."""

    def read(self, member: Member) -> Iterable[AnyFrame]: ...


class BundleFormat(Protocol):
    """A module that reads frames from several files, which are gathered for it first."""

    def bundle_of(self, member: Member) -> str | None:
        """A place that the files of one bundle share. From `head` and `place` alone."""

    def companions(self, member: Member) -> Iterable[Path]:
        """The files that belong with this one, which lies on disk and was named by itself."""

    def read(self, members: Sequence[Kept], remarks: Remarks) -> Iterable[AnyFrame]:
        """`members` is sorted by place. A frame's `file` is the name of one, or of its folder."""


# Bundles are tried first, as CP2K's files would pass for XYZ.
BUNDLE_FORMATS: tuple[BundleFormat, ...] = (cp2k, pinn, ase_bundle, deepmd)
FORMATS: tuple[Format, ...] = (
    xyz,
    npz,
    outcar,
    vasprun,
    ase_trajectory,
    ase_database,
    ani,
    runner,
    lammps,
    xsf,
    ase_codes,
)
# Only for a file that the user named, as a folder's inputs would be taken for data.
FORMATS_WITHOUT_LABELS: tuple[Format, ...] = (ase_geometry,)

_NAMES = (
    "extxyz, QM9, VASP, CP2K, ASE trajectories and databases, npz, ANI HDF5, DeePMD, RuNNer, "
    "PiNN's TFRecords, LAMMPS dumps, XSF, and the logs of eight more codes. `ase convert` turns "
    "most others into extxyz"
)
_NOT_DATA = {
    rb"\s*$": "empty. Remove it, or copy it again",
    rb"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)": (
        "this is a web page (HTML), not data. Download the file itself"
    ),
    rb"version https://git-lfs": "this is a Git LFS pointer, not data. Run `git lfs pull`",
    rb"\xff\xfe|\xfe\xff": "the text is UTF-16. Save it as UTF-8",
    rb" *\d+ *\r[^\n]": "its lines end in a bare carriage return. Save it with other line ends",
    rb"\x80[\x02-\x05]": "this is a pickle, which could run any code. Save it as extxyz or npz",
}


def bundle_of(member: Member) -> tuple[BundleFormat, str] | None:
    for kind in BUNDLE_FORMATS:
        if (place := kind.bundle_of(member)) is not None:
            return kind, place
    return None


def format_of(member: Member) -> Format | None:
    return next((kind for kind in FORMATS if kind.recognises(member)), None)


def last_resort(member: Member) -> Format:
    """For a file that must be read, though its content is in no format with labels."""
    head = member.head.removeprefix(b"\xef\xbb\xbf")
    for pattern, cause in _NOT_DATA.items():
        if re.match(pattern, head, re.IGNORECASE):
            raise FrameError(f"{member.name}: {cause}.")
    # In a folder, these count as data only where they surely have labels.
    if lammps.is_dump(member):
        return lammps
    if xsf.is_xsf(member):
        return xsf
    if kind := next((kind for kind in FORMATS_WITHOUT_LABELS if kind.recognises(member)), None):
        return kind
    if member.place.lower().endswith("xyz") or re.match(rb"\s*\d+\s*\n", head):
        return xyz  # which says what is wrong, and where
    raise FrameError(
        f"{member.name}: in no format that potflow knows, or cut short; it starts with "
        f"{repr(head[:40])[1:]}. Check the file. potflow reads {_NAMES}."
    )
