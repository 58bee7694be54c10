"""From source files to a folder of structure shards and their catalogue."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from potflow.data.catalogue import Catalogue
from potflow.data.census import Census, Role
from potflow.data.table import Table
from potflow.errors import PotflowError, warn
from potflow.files import staged
from potflow.io.archives import check_intact
from potflow.io.exclusions import Exclusions
from potflow.io.frames import FrameError
from potflow.io.labels import Labels
from potflow.io.reading import AnyFrame, overlooked, parse, read_frames
from potflow.io.sources import SourceFile
from potflow.parallel import ordered_map

SHARD_ATOMS = 500_000
TASK_ATOMS = 20_000


def decode(
    files: Sequence[SourceFile],
    labels: Labels,
    exclusions: Exclusions,
    folder: Path,
    threads: int = 1,
    shard_atoms: int = SHARD_ATOMS,
    role: Role = "source",
) -> dict[str, Any]:
    """Write `folder`, and return counts of what went into it.

    Frames marked as isolated atoms are returned, not written, unless they are a dress's own source.
    """
    origin = files[0].name + (f" and {len(files) - 1} more files" if len(files) > 1 else "")
    census = Census()
    passed_over: list[str] = []

    def frames() -> Iterator[AnyFrame]:
        for file in files:
            for frame in read_frames(file, labels, threads, passed_over.append):
                census.counts["read"] += 1
                if exclusions.drops(frame):
                    census.counts["excluded"] += 1
                else:
                    yield frame

    def tables() -> Iterator[Table]:
        work = partial(_parse, labels=labels, keep_isolated=role == "atoms")
        for table, counted in ordered_map(work, _tasks(frames()), threads):
            census.add(counted)
            if table:
                yield table

    with blaming_damage(files), staged(folder) as partial_folder:
        partial_folder.mkdir()
        catalogues = []
        for number, shard in enumerate(_shards(tables(), shard_atoms)):
            shard.save(partial_folder / f"shard-{number:05d}.npz")
            catalogues.append(Catalogue.of(shard))
        warn_passed_over(passed_over)
        census.check_found(origin)
        catalogue = Catalogue.joined(catalogues)
        _check_ids(catalogue)
        census.check_labels(origin, catalogue, labels, role)
        catalogue.save(partial_folder)
    return census.summary(catalogue)


def read_tables(folder: Path) -> Iterator[Table]:
    return map(Table.load, sorted(folder.glob("shard-*.npz")))


def warn_passed_over(names: Sequence[str]) -> None:
    if names:
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        warn(
            f"{names[0]}{others}: not read. In a folder or archive, potflow takes only files "
            "named .xyz, .extxyz, .npz or .tar, compressed or not."
        )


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


def _parse(
    frames: list[AnyFrame], labels: Labels, keep_isolated: bool
) -> tuple[Table | None, Census]:
    kept, census = [], Census()
    for frame in frames:
        structure = parse(frame, labels)
        if keep_isolated or structure.config_type.lower().replace("_", "") != "isolatedatom":
            kept.append(structure)
            census.count(frame, structure, labels)
        elif len(structure.numbers) == 1 and structure.energy is not None:
            census.isolated.append(structure)
        else:
            misnamed = structure.energy is None and overlooked(frame, labels, "energy")
            raise PotflowError(
                misnamed
                or f"{structure.id}: is marked IsolatedAtom, but is not one atom with an energy. "
                "Mend the frame or its `config_type`."
            )
    return Table.of(kept) if kept else None, census


def _tasks(frames: Iterable[AnyFrame]) -> Iterator[list[AnyFrame]]:
    task, atoms = [], 0
    for frame in frames:
        task.append(frame)
        atoms += len(frame.atoms)
        if atoms >= TASK_ATOMS:
            yield task
            task, atoms = [], 0
    if task:
        yield task


def _shards(tables: Iterable[Table], shard_atoms: int) -> Iterator[Table]:
    held: list[Table] = []
    for table in tables:
        held.append(table)
        if sum(len(t.numbers) for t in held) >= shard_atoms:
            yield Table.joined(held)
            held = []
    if held:
        yield Table.joined(held)


def _check_ids(catalogue: Catalogue) -> None:
    ids, times = np.unique(catalogue.ids, return_counts=True)
    if times.max() > 1:
        name = ids[times.argmax()].decode().rpartition("@")[0]
        raise PotflowError(f"{name}: in its archive more than once. Pack each file once.")
