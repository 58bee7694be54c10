"""Lists of structures to leave out: QM9's published table, or one entry a line."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from potflow.errors import PotflowError, warn
from potflow.io.compression import unreadable
from potflow.io.formats.registry import AnyFrame
from potflow.io.raw import id_of
from potflow.io.values import as_text

_RULE = re.compile(r"={10,}")
_INDEX = re.compile(r"([0-9]{1,18})(\s+\S.*)?")
_COMMENT = re.compile(r"\s+#.*")
# Any text can name a file, but these are more likely a list of numbers, or a sentence.
_NO_NAME = re.compile(r"[-+\d\s.,;:eE]+|[^./@]*[\s,;][^./@]*|.*@\d+\s*[,;\t].*|.*\0.*")


@dataclass
class Exclusions:
    """Entries are QM9 indices, ids and file names. Each remembers the list that it came from."""

    entries: dict[int | str, Path] = field(default_factory=dict)
    used: set[int | str] = field(default_factory=set)

    def drops(self, frame: AnyFrame) -> bool:
        if not self.entries:
            return False
        short = frame.file.rpartition("/")[2]
        index = getattr(frame, "qm9_index", None)
        names = (index, id_of(frame), frame.file, short, f"{short}@{frame.number}")
        matched = [name for name in names if name is not None and name in self.entries]
        self.used.update(matched)
        return bool(matched)

    def warn_of_unused(self) -> None:
        for path in dict.fromkeys(self.entries.values()):
            listed = [entry for entry, origin in self.entries.items() if origin == path]
            unused = [entry for entry in listed if entry not in self.used]
            # Most of QM9's list is absent from any subset of QM9, and that is no fault.
            if len(unused) < len(listed):
                unused = [entry for entry in unused if isinstance(entry, str)]
            if unused:
                warn(
                    f"{path}: {len(unused)} of {len(listed)} entries match nothing in `source`, "
                    f"such as `{unused[0]}`. An entry is an id as in split.csv, a file's name, "
                    "or a QM9 index."
                )


def read_exclusions(paths: Iterable[Path]) -> Exclusions:
    return Exclusions({entry: path for path in paths for entry in _entries(path)})


def _entries(path: Path) -> list[int | str]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    lines = [as_text(line).strip() for line in content.removeprefix(BOM_UTF8).splitlines()]
    rules = [number for number, line in enumerate(lines) if _RULE.fullmatch(line)]
    # QM9's table has a paragraph above its first rule.
    start = rules[0] if rules else 0
    entries: list[int | str] = []
    for number, line in enumerate(lines[start:], start + 1):
        if not line or line.startswith("#") or _RULE.fullmatch(line):
            continue
        index = _INDEX.fullmatch(line.partition("#")[0].rstrip())
        if index and (rules or not index[2]):
            entries.append(int(index[1]))
        elif not (rules or _NO_NAME.fullmatch(name := _COMMENT.sub("", line).strip('"'))):
            entries.append(name.removeprefix("./"))
        else:
            raise PotflowError(
                f"{path}, line {number}: {line[:60]!r} is not a structure's id, a file's name "
                "or a QM9 index. Write one of those on each line, and start comments with #."
            )
    if rules and any(lines[rules[-1] + 1 :]):
        warn(f"{path}: the table has no closing rule, so it may be cut short. Copy it again.")
    if not entries:
        warn(f"{path}: the list is empty, so it excludes nothing.")
    return entries
