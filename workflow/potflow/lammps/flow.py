"""Follows `include`, `jump`, `next` and `if`, so that each other command is seen before it runs.

LAMMPS' library runs a whole file without a pause, and knows no `jump` for single commands.
Variables and conditions stay with LAMMPS.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from potflow.errors import PotflowError
from potflow.lammps.process import Lammps
from potflow.lammps.syntax import Command, commands_in, unquoted, words_of

_DEEPEST = 16  # as in LAMMPS
_ANSWER = "potflow_if"


class _Located(PotflowError):
    """It names its line already."""


@dataclass
class _Place:
    file: Path
    commands: Iterator[Command]
    depth: int


class Flow:
    def __init__(self, lammps: Lammps, execute: Callable[[Command], None]) -> None:
        self._lammps, self._execute = lammps, execute
        self._skip_jump = False

    def follow(self, file: Path, depth: int = 0) -> None:
        place = _Place(file, iter(read_input(file)), depth)
        while (command := next(place.commands, None)) is not None:
            with _located(command):
                self._step(command, place)

    def _step(self, command: Command, place: _Place) -> None:
        words = words_of(command.text)
        if words and "$" in words[0]:
            words = words_of(command.text, self._lammps.expanded)
            command = command._replace(text=" ".join(words))
        if not words or words[0] not in ("if", "include", "jump", "next"):
            self._execute(command)
            return
        name, *given = words_of(command.text, self._lammps.expanded)
        plain = [unquoted(word) for word in given]
        if name == "next":
            self._lammps.command(command.text)
            # LAMMPS deletes a variable that has run out of values.
            self._skip_jump |= not set(plain) <= set(self._lammps.ask("ids", "variable"))
            return
        self._lammps.command(f"# {command.text}")
        if name == "if":
            before = place.commands
            for text in self._branch(given):
                if place.commands is before:
                    self._step(command._replace(text=text), place)
        elif name == "include" and len(plain) == 1:
            if place.depth == _DEEPEST:
                raise PotflowError(f"{_DEEPEST} files include each other. Use `jump` for a loop.")
            self.follow(self._found(self._lammps.expanded(plain[0])), place.depth + 1)
        elif name == "jump" and len(plain) in (1, 2):
            self._jump(place, *plain)
        else:
            raise PotflowError("expected `include FILE`, or `jump FILE` with one label at most.")

    def _jump(self, place: _Place, file: str, label: str | None = None) -> None:
        if self._skip_jump:
            self._skip_jump = False
            return
        place.file = place.file if file == "SELF" else self._found(file)
        place.commands = iter(read_input(place.file))
        # This uses up the commands as far as the label.
        if label and not any(words_of(own.text) == ["label", label] for own in place.commands):
            raise PotflowError(f"{place.file} has no `label {label}`. Add it, or mend the name.")

    def _found(self, name: str) -> Path:
        """The file that LAMMPS would open. Messages keep the short name where it is right."""
        folder = Path(self._lammps.ask("folder"))
        return Path(name) if folder == Path.cwd() else folder / name

    def _branch(self, words: list[str]) -> list[str]:
        """The commands that an `if` with these arguments chooses."""
        if words[1:2] != ["then"]:
            raise PotflowError('expected `if "CONDITION" then "COMMAND" ...`.')
        branches = [["elif", words[0]]]
        for word in words[2:]:
            if word in ("elif", "else"):
                branches.append([word])
            else:
                branches[-1].append(word)
        for keyword, *rest in branches:
            if len(rest) < (2 if keyword == "elif" else 1):
                raise PotflowError("a branch of this `if` has no command. Add one.")
            if keyword == "else" or self._holds(rest.pop(0)):
                return [unquoted(text) for text in rest]
        return []

    def _holds(self, condition: str) -> bool:
        self._lammps.command(f'if {condition} then "variable {_ANSWER} index 1"')
        if holds := _ANSWER in self._lammps.ask("ids", "variable"):
            self._lammps.command(f"variable {_ANSWER} delete")
        return holds


def read_input(file: Path) -> list[Command]:
    try:
        return commands_in(file)
    except OSError as error:
        raise PotflowError(
            f"{file}: {error.strerror}. Name a LAMMPS input, from the working directory."
        ) from None


@contextmanager
def _located(command: Command) -> Iterator[None]:
    try:
        yield
    except _Located:
        raise
    except PotflowError as error:
        raise _Located(f"{command.where}: {error}") from None
