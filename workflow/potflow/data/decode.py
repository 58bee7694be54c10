"""From source files to a folder of structure shards and their catalogue."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from potflow.data.catalogue import Catalogue, symbols
from potflow.data.table import Table
from potflow.errors import PotflowError, warn
from potflow.files import staged
from potflow.io.archives import check_intact, read_members
from potflow.io.exclusions import Exclusions
from potflow.io.formats import extxyz, qm9
from potflow.io.frames import Frame, FrameError, split_frames
from potflow.io.labels import Labels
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
) -> dict[str, Any]:
    """Write `folder`, and return counts of what went into it."""
    origin = files[0].name + (f" and {len(files) - 1} more files" if len(files) > 1 else "")
    tally = Counter(read=0, excluded=0, with_forces=0, with_stress=0, periodic=0)
    passed_over: list[str] = []

    def frames() -> Iterator[Frame]:
        for file in files:
            for name, stream in read_members(file.path, file.name, threads, passed_over.append):
                for frame in split_frames(stream, name):
                    tally["read"] += 1
                    if exclusions.drops(frame):
                        tally["excluded"] += 1
                    else:
                        yield frame

    tables = ordered_map(partial(_parse, labels=labels), _tasks(frames()), threads)
    with _blaming_damage(files), staged(folder) as partial_folder:
        partial_folder.mkdir()
        catalogues = []
        for number, shard in enumerate(_shards(tables, shard_atoms)):
            shard.save(partial_folder / f"shard-{number:05d}.npz")
            catalogues.append(Catalogue.of(shard))
            tally["with_forces"] += int(shard.has_forces.sum())
            tally["with_stress"] += int(np.isfinite(shard.stresses[:, 0]).sum())
            tally["periodic"] += int(shard.pbc.any(axis=1).sum())
        warn_passed_over(passed_over)
        _check_found(origin, tally, labels)
        catalogue = Catalogue.joined(catalogues)
        _check_ids(catalogue)
        catalogue.save(partial_folder)
    return {
        **tally,
        "structures": len(catalogue),
        "atoms": int(catalogue.atoms.sum()),
        "elements": symbols(catalogue.elements),
    }


def read_tables(folder: Path) -> Iterator[Table]:
    return map(Table.load, sorted(folder.glob("shard-*.npz")))


def warn_passed_over(names: Sequence[str]) -> None:
    if names:
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        warn(
            f"{names[0]}{others}: not read. In a folder or archive, potflow takes only files "
            "named .xyz, .extxyz or .tar, compressed or not."
        )


@contextmanager
def _blaming_damage(files: Sequence[SourceFile]) -> Iterator[None]:
    """A damaged archive gives garbled frames long before it gets to its checksum."""
    try:
        yield
    except FrameError as error:
        for file in files:
            if str(error).startswith(file.name):
                check_intact(file.path, file.name)
        raise


def _parse(frames: list[Frame], labels: Labels) -> Table:
    return Table.of([(extxyz if f.qm9_index is None else qm9).parse(f, labels) for f in frames])


def _tasks(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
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


def _check_found(origin: str, tally: Counter[str], labels: Labels) -> None:
    if not tally["read"]:
        raise PotflowError(f"{origin}: holds no .xyz or .extxyz file. Check `source`.")
    if tally["read"] == tally["excluded"]:
        raise PotflowError(f"{origin}: every structure is excluded. Check `exclude`.")
    for label, key in labels.keys.items():
        if label != "energy" and not tally["with_forces" if label == "forces" else "with_stress"]:
            needs = "" if label == "forces" else " and a cell"
            raise PotflowError(
                f"{origin}: no frame has `{key}`{needs}. Mend or remove `{label}` in `keys`."
            )


def _check_ids(catalogue: Catalogue) -> None:
    ids, times = np.unique(catalogue.ids, return_counts=True)
    if times.max() > 1:
        name = ids[times.argmax()].decode().rpartition("@")[0]
        raise PotflowError(f"{name}: in its archive more than once. Pack each file once.")
