"""Files of XYZ frames. They are only cut up here: `extxyz` and `qm9` parse them later."""

import re
from collections.abc import Iterator

from potflow.io.frames import Frame, split_frames
from potflow.io.member import Member
from potflow.io.raw import Fault

_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\+?[0-9]++[ \t\r]*+\n([^\n]*+)(?:\n([^\n]*+))?")
_ATOM = re.compile(rb"\s*[A-Za-z]{1,3}(\s+[-+]?\.?\d\S*){3}")


def recognises(member: Member) -> bool:
    start = _START.match(member.head)
    return bool(start and (_ATOM.match(start[2] or b"") or b"properties" in start[1].lower()))


def read(member: Member) -> Iterator[Frame | Fault]:
    return split_frames(member.lines(), member.name)
