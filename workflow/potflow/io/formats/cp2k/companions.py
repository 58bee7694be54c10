"""Finds the rest of a CP2K run from one of its files. It reads only the start of each."""

import re
from contextlib import closing
from functools import lru_cache
from itertools import islice
from pathlib import Path

from potflow.errors import PotflowError, warn
from potflow.io import names
from potflow.io.archives import is_archive
from potflow.io.formats.cp2k.files import first_stamps, kind_of, sort_out
from potflow.io.formats.cp2k.log import evaluations_of
from potflow.io.formats.cp2k.setup import SINGLE_POINTS
from potflow.io.member import Kept, Member, Scratch, open_member

_RUN_TYPE = re.compile(rb"GLOBAL\|\s+Run\s+type\s+(\w+)")
_PROJECT = re.compile(rb"GLOBAL\|\s+Project\s+name\s+(\S+)")
_FIRST_EVALUATIONS = 20


def companions_of(member: Member) -> list[Path]:
    assert member.path
    if _is_single_point(member.head):
        return []
    try:
        paths = sorted(member.path.parent.absolute().iterdir())
        wanted = [p for p in paths if not (names.is_note(p.name) or names.is_backup(p.name))]
        listing = tuple((p, (s := p.stat()).st_mtime_ns, s.st_size) for p in wanted if p.is_file())
    except OSError:
        return []
    runs = (run for run in _runs(listing) if any(file.place == member.place for file in run))
    others = {file.path.name for run in runs for file in run if file.place != member.place}
    return [member.path.parent / name for name in others]


# A glob asks once for each of a folder's files.
@lru_cache(maxsize=1)
def _runs(listing: tuple[tuple[Path, int, int], ...]) -> list[list[Kept]]:
    found = dict(filter(None, (_opened(path) for path, _, _ in listing)))
    folder = sort_out(list(found))
    energies = {log: _first_energies(log) for log in folder.logs}
    runs = []
    for run in folder.runs:
        files = [run.positions, *filter(None, (run.forces, run.cells))]
        files += [file for _, file in run.unread]
        own = {stamp.energy for stamp in first_stamps(run.positions)} if folder.logs else set()
        for log in folder.logs:
            # This only gathers it. Whether it is the log of a step is settled when that is read.
            if run.positions.path.name.startswith(f"{found[log]}-pos-") or own & energies[log]:
                files.append(log)
        runs.append(files)
    return runs


def _opened(path: Path) -> tuple[Kept, str] | None:
    """A file that may be of a run, and the project that it names if it is a log."""
    try:
        with Scratch() as scratch, open_member(path, str(path), scratch) as member:
            head = member.head
            if is_archive(head) or _is_single_point(head) or not kind_of(head, member.place):
                return None
            project = _PROJECT.search(head)
            return member.kept(), project[1].decode(errors="replace") if project else ""
    except PotflowError:
        if re.search(r"-frc-|\.cell", path.name):
            warn(f"{path}: cannot be opened, so its run goes without it. Copy it again.")
        return None


def _is_single_point(head: bytes) -> bool:
    return bool((match := _RUN_TYPE.search(head)) and match[1].decode() in SINGLE_POINTS)


def _first_energies(log: Kept) -> set[float]:
    with closing(evaluations_of(log)) as evaluations:
        first = islice(evaluations, _FIRST_EVALUATIONS)
        return {round(one.energy, 10) for one in first if one.energy is not None}
