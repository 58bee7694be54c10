"""From source files to a folder of structure shards and their catalogue."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from potflow.data.catalogue import Catalogue, symbols
from potflow.data.table import Table
from potflow.errors import PotflowError, warn
from potflow.files import staged
from potflow.io.archives import check_intact
from potflow.io.exclusions import Exclusions
from potflow.io.formats import extxyz
from potflow.io.frames import Frame, FrameError
from potflow.io.labels import Labels
from potflow.io.reading import AnyFrame, parse, read_frames
from potflow.io.sources import SourceFile
from potflow.parallel import ordered_map
from potflow.structure import Structure

SHARD_ATOMS = 500_000
TASK_ATOMS = 20_000


class _Parsed(NamedTuple):
    """`overlooked` has, by file, the refusal that holds if none of its frames gave an energy."""

    table: Table | None
    isolated: list[Structure]
    overlooked: dict[str, str]


def decode(
    files: Sequence[SourceFile],
    labels: Labels,
    exclusions: Exclusions,
    folder: Path,
    threads: int = 1,
    shard_atoms: int = SHARD_ATOMS,
    keep_isolated: bool = False,
) -> dict[str, Any]:
    """Write `folder`, and return counts of what went into it.

    Frames marked as isolated atoms are returned, not written, unless `keep_isolated`.
    """
    origin = files[0].name + (f" and {len(files) - 1} more files" if len(files) > 1 else "")
    tally = Counter(read=0, excluded=0, with_energy=0, with_forces=0, with_stress=0, periodic=0)
    passed_over: list[str] = []
    overlooked: dict[str, str] = {}
    isolated: dict[str, list[tuple[str, float | None]]] = {}

    def frames() -> Iterator[AnyFrame]:
        for file in files:
            for frame in read_frames(file, labels, threads, passed_over.append):
                tally["read"] += 1
                if exclusions.drops(frame):
                    tally["excluded"] += 1
                else:
                    yield frame

    def tables() -> Iterator[Table]:
        work = partial(_parse, labels=labels, keep_isolated=keep_isolated)
        for parsed in ordered_map(work, _tasks(frames()), threads):
            for file, refusal in parsed.overlooked.items():
                overlooked.setdefault(file, refusal)
            for atom in parsed.isolated:
                isolated.setdefault(symbols(atom.numbers)[0], []).append((atom.id, atom.energy))
            if parsed.table:
                yield parsed.table

    with _blaming_damage(files), staged(folder) as partial_folder:
        partial_folder.mkdir()
        catalogues = []
        for number, shard in enumerate(_shards(tables(), shard_atoms)):
            shard.save(partial_folder / f"shard-{number:05d}.npz")
            catalogues.append(Catalogue.of(shard))
            tally["with_energy"] += int(np.isfinite(shard.energies).sum())
            tally["with_forces"] += int(shard.has_forces.sum())
            tally["with_stress"] += int(np.isfinite(shard.stresses[:, 0]).sum())
            tally["periodic"] += int(shard.pbc.any(axis=1).sum())
        warn_passed_over(passed_over)
        _check_found(origin, tally, bool(catalogues))
        catalogue = Catalogue.joined(catalogues)
        _check_energies(origin, catalogue, overlooked)
        _check_keys(origin, tally, labels)
        _check_ids(catalogue)
        catalogue.save(partial_folder)
    return {
        **tally,
        "structures": len(catalogue),
        "atoms": int(catalogue.atoms.sum()),
        "elements": symbols(catalogue.elements),
        "isolated_atoms": isolated,
    }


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
def _blaming_damage(files: Sequence[SourceFile]) -> Iterator[None]:
    """A damaged archive gives garbled frames long before it gets to its checksum."""
    try:
        yield
    except FrameError as error:
        for file in files:
            if str(error).startswith(file.name):
                check_intact(file.path, file.name)
        raise


def _parse(frames: list[AnyFrame], labels: Labels, keep_isolated: bool) -> _Parsed:
    kept, isolated, overlooked = [], [], {}
    for frame in frames:
        structure = parse(frame, labels)
        lacks_energy = structure.energy is None and frame.file not in overlooked
        if lacks_energy and isinstance(frame, Frame):
            overlooked[frame.file] = extxyz.overlooked_energy(frame, labels)
        marked = structure.config_type.lower().replace("_", "") == "isolatedatom"
        if keep_isolated or not marked:
            kept.append(structure)
        elif len(structure.numbers) == 1 and structure.energy is not None:
            isolated.append(structure)
        else:
            raise PotflowError(
                f"{structure.id}: is marked IsolatedAtom, but is not one atom with an energy. "
                "Mend the frame or its `config_type`."
            )
    refusals = {file: refusal for file, refusal in overlooked.items() if refusal}
    return _Parsed(Table.of(kept) if kept else None, isolated, refusals)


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


def _check_found(origin: str, tally: Counter[str], any_kept: bool) -> None:
    if not tally["read"]:
        raise PotflowError(f"{origin}: holds no .xyz, .extxyz or .npz file. Check `source`.")
    if tally["read"] == tally["excluded"]:
        raise PotflowError(f"{origin}: every structure is excluded. Check `exclude`.")
    if not any_kept:
        raise PotflowError(
            f"{origin}: holds only isolated atoms. Give these as `dress: {{source: ...}}`."
        )


def _check_energies(origin: str, catalogue: Catalogue, overlooked: dict[str, str]) -> None:
    lacking = np.isnan(catalogue.energies)
    if not lacking.any():
        return
    with_energy = {name.decode().rpartition("@")[0] for name in catalogue.ids[~lacking]}
    for file, refusal in overlooked.items():
        if file not in with_energy:
            raise PotflowError(refusal)
    warn(
        f"{origin}: {lacking.sum()} of {len(lacking)} structures have no energy, such as "
        f"{catalogue.ids[lacking][0].decode()}. Only their forces and stress are used."
    )


def _check_keys(origin: str, tally: Counter[str], labels: Labels) -> None:
    for label, key in labels.keys.items():
        counted = "stress" if label == "virial" else label
        if not tally[f"with_{counted}"]:
            needs = " and a cell" if counted == "stress" else ""
            raise PotflowError(
                f"{origin}: no frame has `{key}`{needs}. Mend or remove `{label}` in `keys`."
            )


def _check_ids(catalogue: Catalogue) -> None:
    ids, times = np.unique(catalogue.ids, return_counts=True)
    if times.max() > 1:
        name = ids[times.argmax()].decode().rpartition("@")[0]
        raise PotflowError(f"{name}: in its archive more than once. Pack each file once.")
