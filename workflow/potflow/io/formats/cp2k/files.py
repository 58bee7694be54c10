"""Tells what each of CP2K's files holds, and which of a folder's files are one run."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from potflow.io.formats.cp2k.xyz import Stamp, contents, frames_of, stamp_of
from potflow.io.frames import Frame
from potflow.io.member import Kept
from potflow.io.raw import FrameError

_START = re.compile(
    rb"""(?:\xef\xbb\xbf)?\s*+(?:
      (?P<xyz>[^\n]{1,40}+\n[ \t]*+[iI][ \t]*+=[ \t]*+[\d*]++[ \t]*+,[ \t]*+(?:time|TIME|[eE]\b))
    | \#\s*+Step\s++(?:
        (?P<energies>Nr\.\s++Time\[fs\]\s++Kin)
      | Time\s++\[fs\]\s++(?:(?P<cells>Ax\s++\[Angstrom\])|(?P<stress>xx\s++\[)))
    | (?P<printout>ATOMIC\s++FORCES\s++in|FORCES\|\s++Atomic|STRESS\|\s|STRESS\s++TENSOR\s++\[)
    | (?P<log>DBCSR\|))""",
    re.VERBOSE,
)
# What is left of the first stamp when its start is damaged. As extxyz, E would be taken for eV.
_STAMP_END = re.compile(rb"(?:,\stime\s=[^,\n]{1,20}|\s{4}\d{1,8}),\sE\s=\s")
_BANNER = re.compile(
    rb"^[ \t]*+(?:CP2K\|\s++version|GLOBAL\| Run type|ENERGY\| Total FORCE_EVAL)", re.MULTILINE
)
_CELL_ROW = re.compile(rb"^[ \t]*+\d++(?:[ \t]++-?\d\S*+){11}\s", re.MULTILINE)
_OWN_WORD = re.compile(r"(.*)-((?:sh|co)?(?:pos|frc|vel))(-.*)", re.IGNORECASE)
_ANY_WORD = re.compile(
    r"(.*)(?:^|[-_. ])(pos|positions?|frc|forces?|vel|velocit(?:y|ies))((?![a-z]).*)", re.IGNORECASE
)
_ROLES = {"pos": "positions", "frc": "forces", "for": "forces"}
# In Å. Forces and velocities in atomic units lie much closer together than atoms can.
_APART, _CROWDED = 0.5, 0.2


def kind_of(head: bytes, place: str) -> str | None:
    """One of xyz, cells, energies, stress, printout and log."""
    if match := _START.match(head):
        return match.lastgroup
    if head.find(b",", 0, 120) >= 0 and _STAMP_END.search(head, 0, 120):
        return "xyz"
    if b"|" in head and _BANNER.search(head):
        return "log"
    return "cells" if place.endswith(".cell") and _CELL_ROW.search(head, 0, 1024) else None


@dataclass
class Run:
    positions: Kept
    forces: Kept | None = None
    cells: Kept | None = None
    cells_by_name: bool = True
    unread: list[tuple[str, Kept]] = field(default_factory=list)


@dataclass
class Folder:
    """`strays` belong to no run. Each comes after its role, as in a run's `unread`."""

    runs: list[Run] = field(default_factory=list)
    logs: list[Kept] = field(default_factory=list)
    strays: list[tuple[str, Kept]] = field(default_factory=list)


def sort_out(files: Sequence[Kept]) -> Folder:
    folder = Folder()
    by_name: dict[str, list[Run]] = defaultdict(list)
    rest = []
    for file in files:
        role, name = _role_and_run(file)
        if role == "log":
            folder.logs.append(file)
        elif role != "positions":
            rest.append((role, name, file))
        elif any(run.positions.place == file.place for run in by_name[name]):
            folder.strays.append(("copy", file))
        else:
            folder.runs.append(Run(file))
            by_name[name].append(folder.runs[-1])
    unnamed = []
    for role, name, file in rest:
        if not _attach(by_name[name], role, file):
            unnamed.append((role, file))
    for role, file in unnamed:
        if not _attach(_by_content(folder.runs, role, file, unnamed), role, file):
            folder.strays.append((role, file))
    return folder


def _attach(runs: Sequence[Run], role: str, file: Kept) -> bool:
    if len(runs) != 1:
        return False
    if role not in ("forces", "cells"):
        runs[0].unread.append((role, file))
    elif getattr(runs[0], role) is None:
        setattr(runs[0], role, file)
    else:
        return False
    return True


def _by_content(
    runs: list[Run], role: str, file: Kept, unnamed: Sequence[tuple[str, Kept]]
) -> list[Run]:
    """For a file that was renamed, or was given a FILENAME of its own."""
    if role in ("forces", "unknown"):
        first = set(first_stamps(file))
        free = (run for run in runs if run.forces is None)
        return [run for run in free if first.intersection(first_stamps(run.positions))]
    if role == "cells" and len(runs) == 1 and runs[0].cells is None:
        # Two names as CP2K gives them, which differ, are two projects.
        own = _OWN_WORD.fullmatch(_stem(runs[0].positions)) and re.search(r"-1$", _stem(file))
        if not own and sum(other == role for other, _ in unnamed) == 1:
            runs[0].cells_by_name = False
            return runs
    return []


def _stem(file: Kept) -> str:
    name = file.place.rpartition("/")[2]
    return re.sub(r"\.(xyz|cell|ener|stress|txt|dat)$", "", name, flags=re.IGNORECASE)


def _role_and_run(file: Kept) -> tuple[str, str]:
    # A log's banner may come after the part of the head that was kept.
    kind, stem = kind_of(file.head, file.place) or "log", _stem(file)
    if kind != "xyz":
        return kind, stem.lower()
    if not (match := _OWN_WORD.fullmatch(stem) or _ANY_WORD.fullmatch(stem)):
        apart = _distances(file)
        return "positions" if apart and min(apart) >= _APART else "unknown", stem.lower()
    role = _ROLES.get(match[2][:3].lower(), "velocities")
    if role == "positions" and (apart := _distances(file)) and np.median(apart) < _CROWDED:
        role = "unknown"
    return role, (match[1] + match[3]).lower()


def _distances(file: Kept) -> list[float]:
    """From each of the first sound frame's first atoms to its nearest neighbour among them."""
    with closing(frames_of(file)) as frames:
        for frame in islice(frames, 3):
            try:
                if isinstance(frame, Frame) and frame.size > 1:
                    points = contents(frame)[1][:200]
                    apart = np.linalg.norm(points[:, None] - points, axis=2)
                    return list(np.sort(apart)[:, 1])
            except FrameError:
                continue
    return []


def first_stamps(file: Kept) -> list[Stamp]:
    """Enough of them that two files with different strides have one in common."""
    stamps = []
    with closing(frames_of(file)) as frames:
        for frame in islice(frames, 100):
            try:
                stamps.append(stamp_of(frame))
            except FrameError:
                continue
    return stamps
