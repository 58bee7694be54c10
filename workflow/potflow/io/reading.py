"""The frames of some files. Reading is split in two, so that other processes can do the parsing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from potflow.io import names
from potflow.io.archives import check_intact, read_members
from potflow.io.formats import extxyz, qm9, registry
from potflow.io.formats.registry import AnyFrame, BundleFormat
from potflow.io.frames import Frame
from potflow.io.labels import Labels
from potflow.io.member import Kept, Member, Scratch
from potflow.io.raw import Fault, FrameError, RawFrame
from potflow.io.remarks import Remarks
from potflow.io.sources import SourceFile
from potflow.io.twins import Twins

_Bundles = dict[tuple[BundleFormat, str], list[tuple[int, Kept]]]


def read_frames(
    files: Sequence[SourceFile], threads: int, passed_over: Callable[[str], None]
) -> Iterator[tuple[int, AnyFrame]]:
    """Each frame, after the place of its file in `files`. Those of bundles come last."""
    bundles: _Bundles = defaultdict(list)
    twins, remarks = Twins(), Remarks()
    with Scratch() as scratch:
        for origin, file in enumerate(files):
            for member in read_members(file.path, file.name, scratch, threads, passed_over):
                if bundle := registry.bundle_of(member):
                    bundles[bundle].append((origin, member.kept()))
                    continue
                frames = _faults_in_line(_frames_of(member, file, passed_over), member.name)
                for frame in twins.without_copies(frames, member.place, file.insisted):
                    yield origin, frame
        try:
            for kind in registry.BUNDLE_FORMATS:
                for (own, place), members in bundles.items():
                    if own is kind:
                        yield from _bundle_frames(kind, place, members, files, twins, remarks)
        finally:
            remarks.say()  # also ahead of a refusal, which they may explain
    twins.say()


def _frames_of(
    member: Member, file: SourceFile, passed_over: Callable[[str], None]
) -> Iterator[AnyFrame]:
    kind = registry.format_of(member)
    name = _last(member.place)
    lost = not member.head.strip() and names.suggests_data(name)
    if kind is None and (member.name == file.name or names.promises_data(name) or lost):
        kind = registry.last_resort(member)
    if kind:
        yield from kind.read(member)
    elif member.head.strip() and not names.is_clutter(name):
        passed_over(member.name)


def _last(place: str) -> str:
    return place.rpartition("/")[2]


def _bundle_frames(
    kind: BundleFormat,
    place: str,
    members: list[tuple[int, Kept]],
    files: Sequence[SourceFile],
    twins: Twins,
    remarks: Remarks,
) -> Iterator[tuple[int, AnyFrame]]:
    members.sort(key=lambda member: member[1].place)
    kept = [member for _, member in members]
    origins = {member.name: origin for origin, member in members}
    insisted = any(files[origin].insisted for origin in origins.values())
    last = kind is registry.BUNDLE_FORMATS[-1]
    frames = _faults_in_line(_lazily(kind, kept, remarks), kept[0].name)
    for name, own in groupby(frames, lambda frame: frame.file):
        for frame in twins.without_copies(own, f"{place}/{_last(name)}", insisted, last):
            yield origins.get(name, members[0][0]), frame


def _lazily(kind: BundleFormat, members: Sequence[Kept], remarks: Remarks) -> Iterator[AnyFrame]:
    yield from kind.read(members, remarks)


def _faults_in_line(frames: Iterable[AnyFrame], file: str) -> Iterator[AnyFrame]:
    """A fault that ends a file becomes its last frame, which can be excluded or skipped."""
    number = 0
    try:
        for frame in frames:
            file, number = frame.file, frame.number + 1
            yield frame
    except FrameError as error:
        yield Fault(file, number, str(error))


def parse(frame: AnyFrame, labels: Labels) -> RawFrame:
    if isinstance(frame, Fault):
        raise FrameError(frame.message)
    if not isinstance(frame, Frame):
        return frame
    try:
        if frame.qm9_index is None:
            return extxyz.parse(frame)
        return qm9.parse(frame, labels.keys.get("energy"))
    except ValueError as error:
        raise frame.refusal(f"{error}.") from None


@contextmanager
def blaming_damage(files: Sequence[SourceFile]) -> Iterator[None]:
    """A damaged archive gives garbled frames long before it gets to its checksum."""
    try:
        yield
    except FrameError as error:
        for file in files:
            if str(error).startswith(file.name):
                check_intact(file.path, file.name)
        raise
