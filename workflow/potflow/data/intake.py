"""The one way from sources to checked structures, for the workflow, the commands and Python."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from potflow.config import Interpretation
from potflow.data.census import Census
from potflow.data.ledger import Ledger, Role
from potflow.data.parsing import Rules, Task, parse_lot
from potflow.data.plausibility import warn_of_implausible
from potflow.data.shards import TASK_ATOMS, in_lots
from potflow.data.survey import Survey
from potflow.data.table import Table
from potflow.data.zeros import check_zeros
from potflow.io.exclusions import Exclusions
from potflow.io.formats.registry import AnyFrame
from potflow.io.labels import Labels
from potflow.io.raw import Fault, FrameError, RawFrame
from potflow.io.reading import blaming_damage, read_frames
from potflow.io.sources import SourceFile, warn_passed_over
from potflow.parallel import ordered_map


class InMemory(NamedTuple):
    """Frames from Python, in the place of a file."""

    name: str
    frames: Iterable[RawFrame | Fault]


class Input(NamedTuple):
    file: SourceFile | InMemory
    labels: Labels


@dataclass(frozen=True)
class Policy:
    role: Role = "source"
    skip_errors: bool = False
    check_zeros: bool = True
    group_key: str | None = None
    exclusions: Exclusions = field(default_factory=Exclusions)


def labelled(
    files: Iterable[tuple[SourceFile, Interpretation | None]],
    usual: Interpretation,
    required: bool = True,
) -> list[Input]:
    """Each file with its own settings, or the usual. Those that are read alike share one Labels."""
    common = Labels.of(usual, required)
    shared = {repr(usual.meaning()): common}
    return [
        Input(
            file,
            shared.setdefault(repr(own.meaning()), Labels.of(own, required)) if own else common,
        )
        for file, own in files
    ]


def paths_of(inputs: Iterable[Input]) -> list[Path]:
    return [own.file.path for own in inputs if isinstance(own.file, SourceFile)]


def first_files(inputs: Iterable[Input]) -> dict[Labels, str]:
    firsts: dict[Labels, str] = {}
    for file, labels in inputs:
        firsts.setdefault(labels, file.name)
    return firsts


def name_of(inputs: Sequence[Input]) -> str:
    others = f" and {len(inputs) - 1:,} more files" if len(inputs) > 1 else ""
    return inputs[0].file.name + others


class Intake:
    """What needs the whole source to judge is refused, or warned of, after the last table."""

    def __init__(self, inputs: Sequence[Input], policy: Policy, threads: int = 1) -> None:
        self.name = name_of(inputs)
        self.census = Census()
        self.survey = Survey([own.labels for own in inputs])
        self._ledger = Ledger(policy.role)
        self._inputs, self._policy, self._threads = inputs, policy, threads
        self._on_disk = [n for n, own in enumerate(inputs) if isinstance(own.file, SourceFile)]
        self._files = [own.file for own in inputs if isinstance(own.file, SourceFile)]
        self._passed_over: list[str] = []

    def tables(self) -> Iterator[Table]:
        policy = self._policy
        rules = Rules(policy.skip_errors, policy.role in ("atoms", "shown"), policy.group_key)
        lots = in_lots(self._tasks(), lambda task: task.frame.size, TASK_ATOMS)
        with blaming_damage(self._files):
            for parsed in ordered_map(partial(parse_lot, rules=rules), lots, self._threads):
                self.census.add(parsed.census)
                for stretch in parsed.stretches:
                    self._ledger.add(stretch)
                if parsed.table:
                    self.survey.add(parsed.table)
                    yield parsed.table
        self._finish()

    def summary(self) -> dict[str, Any]:
        return self.census.summary() | self._ledger.summary()

    def _frames(self) -> Iterator[tuple[int, AnyFrame]]:
        for place, frame in read_frames(self._files, self._threads, self._passed_over.append):
            yield self._on_disk[place], frame
        for origin, (file, _) in enumerate(self._inputs):
            if isinstance(file, InMemory):
                yield from ((origin, frame) for frame in file.frames)

    def _tasks(self) -> Iterator[Task]:
        for origin, frame in self._frames():
            self.census.counts["read"] += 1
            if self._policy.exclusions.drops(frame):
                self.census.counts["excluded"] += 1
            elif isinstance(frame, Fault) and not self._policy.skip_errors:
                raise FrameError(frame.message)  # now, not when the workers get to it
            else:
                yield Task(origin, self._inputs[origin].labels, frame)

    def _finish(self) -> None:
        warn_passed_over(self._passed_over)
        self.census.check_found(self.name)
        self._ledger.finish(self.name, first_files(self._inputs))
        if self._policy.role == "atoms":
            return
        self.census.say(self.name)
        groups = self.survey.groups()
        warn_of_implausible(groups, self._ledger.assumes_unit_of_stress())
        if self._policy.check_zeros:
            check_zeros(groups)
