"""The part of reading that other processes do: from a lot of frames to a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from potflow.data.census import Census
from potflow.data.ledger import Stretch
from potflow.data.neighbours import find_pairs
from potflow.data.table import Table, hash64
from potflow.errors import PotflowError
from potflow.io.choosing import find_key
from potflow.io.formats.registry import AnyFrame
from potflow.io.interpreting import Reading, has_zeroed_forces, interpret, is_converged, no_energy
from potflow.io.labels import Labels
from potflow.io.raw import FrameError, RawFrame, id_of
from potflow.io.reading import parse
from potflow.io.values import as_text
from potflow.structure import Structure, is_marked_isolated

_TOUCHING = 0.5  # Å


class Task(NamedTuple):
    """`origin` is the place of the frame's file in its source."""

    origin: int
    labels: Labels
    frame: AnyFrame


@dataclass(frozen=True)
class Rules:
    """Frames that are marked as isolated atoms go to the census, unless they are kept."""

    skip_errors: bool = False
    keep_isolated: bool = False
    group_key: str | None = None


@dataclass
class Parsed:
    """`stretches` also covers the isolated atoms that the table lacks."""

    table: Table | None = None
    census: Census = field(default_factory=Census)
    stretches: list[Stretch] = field(default_factory=list)


def parse_lot(tasks: Sequence[Task], rules: Rules) -> Parsed:
    parsed = Parsed()
    census, kept, origins, groups = parsed.census, [], [], []
    for origin, labels, frame in tasks:
        try:
            raw = parse(frame, labels)
            if not is_converged(raw):
                census.drop("unconverged", id_of(raw))
                continue
            structure = (reading := interpret(raw, labels)).structure
            marked = is_marked_isolated(structure)
            if marked and "energy" in labels.ignore:
                census.drop("excluded", structure.id)
                continue
            _check(raw, reading, labels, marked, rules)
        except FrameError as error:
            if not rules.skip_errors:
                raise
            census.drop("skipped", str(error))
            continue
        _enter(parsed, raw, reading, labels)
        if marked and not rules.keep_isolated:
            census.isolated.append(structure)
            continue
        if has_zeroed_forces(raw, structure):
            structure.forces = None
            census.drop("zeroed_forces", structure.id)
        has_others = structure.forces is not None or structure.stress is not None
        if structure.energy is None and has_others and "energy" not in labels.ignore:
            census.drop("lacking_energy", structure.id)
        kept.append(structure)
        origins.append(origin)
        groups.append(_group(raw, rules.group_key) if rules.group_key else 0)
    if kept:
        parsed.table = Table.of(kept)
        parsed.table.origins[:] = origins
        parsed.table.groups[:] = np.array(groups, dtype=np.uint64)
        census.count(parsed.table)
    return parsed


def _check(raw: RawFrame, reading: Reading, labels: Labels, marked: bool, rules: Rules) -> None:
    structure: Structure = reading.structure
    if marked and structure.energy is None and reading.choices.energy.others:
        raise no_energy(raw, reading.choices, labels)
    if marked and (len(structure.numbers) > 1 or structure.energy is None):
        raise FrameError(
            f"{structure.id}: is marked IsolatedAtom, but is not one atom with an energy. "
            "Mend the frame or its `config_type`."
        )
    if rules.skip_errors:
        # Otherwise this is left to the cache, which finds every pair in any case.
        try:
            find_pairs(structure, _TOUCHING)
        except PotflowError as error:
            raise FrameError(str(error)) from None


def _enter(parsed: Parsed, raw: RawFrame, reading: Reading, labels: Labels) -> None:
    last, choices = parsed.stretches[-1] if parsed.stretches else None, reading.choices
    if last and last.choices is choices and last.file == raw.file:
        last.frames += 1
        return
    overlooked = choices.energy.key is None and choices.energy.others
    refusal = str(no_energy(raw, choices, labels)) if overlooked else None
    parsed.stretches.append(Stretch(raw.file, choices, labels, no_energy=refusal))


def _group(raw: RawFrame, name: str) -> int:
    try:
        key = find_key(raw.info, name)
    except ValueError as error:
        raise PotflowError(f"{raw.where}: {error}.") from None
    if key is None:
        raise PotflowError(
            f"{raw.where}: has no `{name}` to be grouped by. Keys found: {', '.join(raw.info)}. "
            "Give every frame that key, or set `group_by` to another, or to file or formula."
        )
    return hash64(as_text(raw.info[key]).encode(errors="replace"))
