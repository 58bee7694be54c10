"""Goes through a simulation code's printed output, step by step."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from potflow.io.formats.printed import after, element_of, rows_in
from potflow.io.limits import MAX_ATOMS
from potflow.io.member import Member
from potflow.io.raw import Dialect, Fault, FrameError, RawFrame, at
from potflow.structure import Floats

BOM = b"\xef\xbb\xbf"
SKIP = "or set `on_error: skip` to keep the whole steps"


def markers(**patterns: bytes) -> re.Pattern[bytes]:
    """For the lines that start, after any spaces, with one of these."""
    named = (b"(?P<%s>%s)" % (name.encode(), pattern) for name, pattern in patterns.items())
    return re.compile(rb"(?:%s)?\s*+(?:%s)" % (BOM, b"|".join(named)))


def bad_step(file: str, number: int, cause: object, line: int | None = None) -> Fault:
    remedy = f"List `{file}@{number}` in `exclude`, {SKIP}"
    return Fault(file, number, f"{at(file, number, line)}: {cause}. {remedy}.")


def cut_short(file: str, number: int, cause: str, line: int | None = None) -> FrameError:
    return FrameError(
        f"{at(file, number, line)}: cut short, as {cause}. "
        f"Copy it again when the run has ended, {SKIP}."
    )


def no_steps(file: str, code: str) -> FrameError:
    return FrameError(
        f"{at(file, 0)}: has no finished step of {code} with an energy. "
        "Check that the run went well, or leave the file out."
    )


@dataclass
class Step:
    """What has been printed so far of one geometry."""

    numbers: Any = None
    positions: Any = None
    cell: Any = None
    pbc: Any = None
    info: dict[str, Any] = field(default_factory=dict)
    forces: Any = None
    converged: bool = True
    fault: str | None = None
    line: int | None = None

    @property
    def has_result(self) -> bool:
        return "energy" in self.info or self.forces is not None or not self.converged


class Log:
    """`step` is the one being read. `running` says that the file may not end here."""

    def __init__(self, member: Member, dialect: Dialect) -> None:
        self.name, self.dialect = member.name, dialect
        self.step, self.running = Step(), True
        self.number = self.line_number = 0
        self._lines = iter(member.lines())

    def marked(self, pattern: re.Pattern[bytes]) -> Iterator[tuple[str, bytes]]:
        for line in self._lines:
            self.line_number += 1
            if match := pattern.match(line):
                # Without its end, a line may have lost the last digits of a number.
                if match.lastgroup != "end" and not line.endswith(b"\n"):
                    raise EOFError
                yield str(match.lastgroup), line

    def line(self) -> bytes:
        line = next(self._lines, b"")
        self.line_number += 1
        if not line.endswith(b"\n"):
            raise EOFError
        return line

    def lines(self, count: int, skip: int = 0) -> list[bytes]:
        if not 0 < count <= MAX_ATOMS:
            raise ValueError(f"it has {count:,} atoms, not 1 to {MAX_ATOMS:,}")
        return [self.line() for _ in range(skip + count)][skip:]

    def table(self, until: bytes = rb"\s*$", skip: int = 0) -> list[bytes]:
        """The rows, after any blank lines, up to one that matches `until`."""
        for _ in range(skip):
            self.line()
        while not (line := self.line()).strip():
            pass
        rows = []
        while not re.match(until, line):
            rows.append(line)
            if len(rows) > MAX_ATOMS:
                raise ValueError(f"it has more than {MAX_ATOMS:,} atoms")
            line = self.line()
        return rows

    def spoil(self, cause: object) -> None:
        """This step is refused, and the next can still be read."""
        if self.step.fault is None:
            self.step.fault, self.step.line = str(cause), self.line_number

    def floats(self, rows: list[bytes], what: str, width: int = 3) -> Floats:
        try:
            return rows_in(rows, width, what)
        except ValueError as error:
            self.spoil(error)
            return np.full((len(rows), width), np.nan)

    def atoms(self, labels: list[bytes], rows: list[bytes], scale: float = 1.0) -> None:
        self.step.numbers = np.array([element_of(label) for label in labels])
        self.step.positions = scale * self.floats(rows, "the positions")

    def energy(self, line: bytes, sign: bytes = b"=", key: str = "energy") -> None:
        """A later one takes the place of an earlier, until the forces have been printed."""
        if key in self.step.info and self.step.forces is not None:
            self.spoil("a second energy follows the forces, with no positions of its own")
        self.step.info[key] = self.floats([after(line, sign)], "the energy", 1).item()

    def finish(self) -> Iterator[RawFrame | Fault]:
        """Starts a new step. A geometry for which nothing was computed is no frame."""
        step, self.step = self.step, Step()
        if not step.has_result:
            return
        if step.positions is None:
            step.fault = step.fault or "its positions are not printed"
        elif step.converged and "energy" not in step.info:
            step.fault = step.fault or "its energy is not printed"
        # An unconverged step is dropped anyway, and is where numbers overflow.
        if step.fault and (step.converged or step.positions is None):
            yield bad_step(self.name, self.number, step.fault, step.line or self.line_number)
        else:
            arrays = {} if step.forces is None else {"forces": step.forces}
            values = step.numbers, step.positions, step.cell, step.pbc, step.info, arrays
            yield RawFrame(self.name, self.number, self.dialect, *values, step.converged)
        self.number += 1

    def end(self) -> Iterator[RawFrame | Fault]:
        self.running = False
        return self.finish()


def read_log(
    member: Member, dialect: Dialect, steps: Callable[[Log], Iterable[RawFrame | Fault]]
) -> Iterator[RawFrame | Fault]:
    log = Log(member, dialect)
    try:
        yield from steps(log)
    except EOFError:
        log.running = True
    except (ValueError, IndexError) as error:
        cause = error if isinstance(error, ValueError) else "a line lacks some of its columns"
        raise FrameError(
            f"{at(log.name, log.number, log.line_number)}: cannot be read as output of "
            f"{dialect.name}: {cause}. Check the file there, {SKIP}."
        ) from None
    if log.running:
        cause = "it ends before the run does" if log.number else "it has no finished step"
        raise cut_short(log.name, log.number, cause, log.line_number)
    if not log.number:
        raise no_steps(log.name, dialect.name)
