"""How LAMMPS cuts an input into commands, and a command into words."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_QUOTED = r'''""".*?"""|"[^"]*"|'[^']*\''''
_QUOTED_OR_COMMENT = re.compile(rf"({_QUOTED})|#.*", re.DOTALL)
_PARTS = re.compile(rf"({_QUOTED})", re.DOTALL)
_WORD = re.compile(rf"{_QUOTED}|\S+", re.DOTALL)


class Command(NamedTuple):
    text: str
    file: Path
    line: int

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.line}"


def commands_in(file: Path) -> list[Command]:
    """`&` at the end of a line goes on with the next, and so does an open triple quote."""
    commands, text, start = [], "", 1
    for number, line in enumerate(os.fsdecode(file.read_bytes()).split("\n"), 1):
        text += line.rstrip()
        if text.endswith("&"):
            text = text[:-1]
        elif text.count('"""') % 2:
            text += "\n"
        else:
            commands.append(Command(text, file, start))
            text, start = "", number + 1
    return [*commands, Command(text, file, start)] if text else commands


def words_of(text: str, expand: Callable[[str], str] | None = None) -> list[str]:
    """Without the comment, and with their quotes. `expand` replaces variables outside quotes."""
    text = _QUOTED_OR_COMMENT.sub(lambda match: match[1] or "", text)
    if expand:
        parts = _PARTS.split(text)
        parts[::2] = [expand(part) if "$" in part else part for part in parts[::2]]
        text = "".join(parts)
    return _WORD.findall(text)


def unquoted(word: str) -> str:
    for quote in ('"""', '"', "'"):
        if len(word) >= 2 * len(quote) and word.startswith(quote) and word.endswith(quote):
            return word[len(quote) : -len(quote)]
    return word
