"""A folder of decoded structures: a few large files, and their catalogue."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from potflow.data.catalogue import Catalogue
from potflow.data.table import Table
from potflow.errors import PotflowError
from potflow.structure import Structure

SHARD_ATOMS = 500_000
# What one process works on at a time.
TASK_ATOMS = 20_000

Item = TypeVar("Item")


def in_lots(items: Iterable[Item], size: Callable[[Item], int], lot: int) -> Iterator[list[Item]]:
    """Consecutive lists, each of which ends once the sizes in it add up to `lot`."""
    held, total = [], 0
    for item in items:
        held.append(item)
        total += size(item)
        if total >= lot:
            yield held
            held, total = [], 0
    if held:
        yield held


def tables_of(structures: Iterable[Structure]) -> Iterator[Table]:
    return map(Table.of, in_lots(structures, lambda one: len(one.numbers), TASK_ATOMS))


def write_shards(tables: Iterable[Table], folder: Path, atoms: int = SHARD_ATOMS) -> Catalogue:
    catalogues = []
    for number, lot in enumerate(in_lots(tables, lambda table: len(table.numbers), atoms)):
        shard = Table.joined(lot)
        shard.save(folder / f"shard-{number:05d}.npz")
        catalogues.append(Catalogue.of(shard))
    if not catalogues:
        raise PotflowError("the data holds no structure. Give at least one.")
    return Catalogue.joined(catalogues)


def read_tables(folder: Path) -> Iterator[Table]:
    return map(Table.load, sorted(folder.glob("shard-*.npz")))
