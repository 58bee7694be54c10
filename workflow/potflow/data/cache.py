"""The cache: structures with their neighbour lists in TFRecord shards, and an index into them."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from potflow.allocation import spare_memory
from potflow.data.catalogue import Catalogue
from potflow.data.layouts import most_neighbours
from potflow.data.neighbours import find_pairs
from potflow.data.records import FEATURES, encode_record, features_of, is_intact
from potflow.data.shards import TASK_ATOMS, read_tables, tables_of, write_shards
from potflow.data.table import Table, hash64
from potflow.errors import PotflowError, warn
from potflow.files import REMAKE, read_arrays, read_json, staged, write_arrays, write_json
from potflow.parallel import ordered_map
from potflow.structure import Integers, Structure

FORMAT = 3
SHARD_BYTES = 256 << 20
# What compiling and running a step may still take, once the data is in memory.
_ROOM_FOR_TRAINING = 1 << 30
_MOST_HELD_UNASKED = 256 << 20

_COLUMN = {name: column for column, name in enumerate(FEATURES)}
_ENTRY = np.dtype(
    [
        ("shard", "<u4"),
        ("offset", "<u8"),
        ("size", "<u4"),
        ("starts", "<u4", len(FEATURES)),
        ("sizes", "<u4", len(FEATURES)),
        ("content", "<u8"),
        ("widest", "<u4"),
    ]
)


def _shard_path(folder: Path, number: int) -> Path:
    return folder / f"shard-{number:05d}.tfrecord"


def build_cache(
    structures: Path, cutoff: float, folder: Path, threads: int = 1, shard_bytes: int = SHARD_BYTES
) -> dict[str, Any]:
    """Write `folder` from decoded `structures`, and return its description."""
    pieces = chain.from_iterable(table.pieces(TASK_ATOMS) for table in read_tables(structures))
    with staged(folder) as partial_folder:
        partial_folder.mkdir()
        entries, shard, offset = [], 0, 0
        for data, entry in ordered_map(partial(_encode, cutoff=cutoff), pieces, threads):
            if offset and offset + len(data) > shard_bytes:
                shard, offset = shard + 1, 0
            with _shard_path(partial_folder, shard).open("ab") as stream:
                stream.write(data)
            entry["shard"] = shard
            entry["offset"] += offset
            entries.append(entry)
            offset += len(data)
        catalogue, found = Catalogue.load(structures), sum(map(len, entries))
        if found != len(catalogue):
            raise PotflowError(
                f"{structures}: has {found} of its {len(catalogue)} structures. {REMAKE}"
            )
        index = np.concatenate(entries)
        write_arrays(partial_folder / "index.npz", {"records": index})
        catalogue.save(partial_folder)
        description = {
            "format": FORMAT,
            "cutoff": cutoff,
            "shards": shard + 1,
            "bytes": int(index["size"].sum()),
            "pairs": int(_pair_counts(index).sum()),
        }
        write_json(partial_folder / "cache.json", description)
    return description


def _encode(table: Table, cutoff: float) -> tuple[bytes, NDArray[Any]]:
    records, entries, offset = [], [], 0
    for structure in table:
        pairs = find_pairs(structure, cutoff)
        values = features_of(structure, pairs)
        record, starts = encode_record(values)
        # Without the id, so that renaming a file loses no checkpoint.
        content = hash64(b"".join(values[: _COLUMN["id"]]))
        records.append(record)
        sizes, widest = list(map(len, values)), most_neighbours(pairs.atoms)
        entries.append((0, offset, len(record), starts, sizes, content, widest))
        offset += len(record)
    return b"".join(records), np.array(entries, dtype=_ENTRY)


def _pair_counts(index: NDArray[Any]) -> Integers:
    return index["sizes"][:, _COLUMN["pairs"]].astype(np.int64) // 8


class Records:
    """Some records that were read, which give each feature as one flat array."""

    def __init__(self, records: list[bytes], index: NDArray[Any]) -> None:
        self._records, self._index = records, index

    def has(self, feature: str) -> NDArray[np.bool_]:
        return self._index["sizes"][:, _COLUMN[feature]] > 0

    def texts(self, feature: str) -> list[str]:
        return [value.decode() for value in self._values(feature)]

    def __getitem__(self, feature: str) -> NDArray[Any]:
        return np.frombuffer(b"".join(self._values(feature)), FEATURES[feature])

    def _values(self, feature: str) -> list[bytes]:
        starts = self._index["starts"][:, _COLUMN[feature]]
        stops = starts + self._index["sizes"][:, _COLUMN[feature]]
        spans = zip(self._records, starts.tolist(), stops.tolist(), strict=True)
        return [record[a:b] for record, a, b in spans]


class Cache:
    """Reads any records in any order. `pairs` counts each pair of a structure once."""

    def __init__(self, folder: Path) -> None:
        description = read_json(folder / "cache.json")
        if description["format"] != FORMAT:
            raise PotflowError(f"{folder}: another version of potflow wrote this cache. {REMAKE}")
        self.folder = folder
        self.cutoff: float = description["cutoff"]
        self.catalogue = Catalogue.load(folder)
        self.bytes: int = description["bytes"]
        self._held: list[bytes] = []
        self._index = read_arrays(folder / "index.npz")["records"]
        self.atoms = self.catalogue.atoms
        self.pairs = _pair_counts(self._index)
        self.widest = self._index["widest"].astype(np.int64)  # the most neighbours of an atom
        # Plain reads, not a memory map, whose pages would count against the job's memory.
        self._shards: list[int] = []
        weakref.finalize(self, _close, self._shards)
        for number in range(description["shards"]):
            try:
                self._shards.append(os.open(_shard_path(folder, number), os.O_RDONLY))
            except FileNotFoundError as error:
                raise PotflowError(f"{error.filename}: missing. {REMAKE}") from None

    @classmethod
    def of(cls, structures: Iterable[Structure], cutoff: float) -> Self:
        """A cache that lasts as long as the object: its files have no name once they are open."""
        with tempfile.TemporaryDirectory(prefix="potflow-") as folder:
            decoded = Path(folder, "structures")
            decoded.mkdir()
            write_shards(tables_of(structures), decoded).save(decoded)
            build_cache(decoded, cutoff, Path(folder, "cache"))
            return cls(Path(folder, "cache"))

    @property
    def in_memory(self) -> bool:
        return bool(self._held)

    def hold_in_memory(self, wanted: bool | None = None) -> None:
        """With None, only if it fits the job's allowance. The batches are the same either way."""
        room = spare_memory() - _ROOM_FOR_TRAINING
        # On a machine of one's own, the system's page cache does as well, and gives way to others.
        most = room // 2 if "SLURM_JOB_ID" in os.environ else min(room // 2, _MOST_HELD_UNASKED)
        if self._held or not (self.bytes <= most if wanted is None else wanted):
            return
        if self.bytes > room:
            warn(
                f"{self.folder}: its {self.bytes / 1e9:.2g} GB do not fit in the job's memory "
                "beside training, so it is read from disk. Give the job more memory."
            )
            return
        self._held = [os.pread(shard, os.fstat(shard).st_size, 0) for shard in self._shards]

    def read_from_copies(self) -> None:
        """In $TMPDIR. They have no names, so not even a killed job leaves them behind."""
        for number, shard in enumerate(self._shards):
            with tempfile.TemporaryFile() as copy, open(shard, "rb", closefd=False) as original:
                original.seek(0)
                shutil.copyfileobj(original, copy)
                copy.flush()
                self._shards[number] = os.dup(copy.fileno())
            os.close(shard)

    def has(self, feature: str) -> NDArray[np.bool_]:
        return self._index["sizes"][:, _COLUMN[feature]] > 0

    def read(self, rows: Integers) -> Records:
        index = self._index[rows]
        return Records(list(self._checked(index)), index)

    def _checked(self, index: NDArray[Any]) -> Iterator[bytes]:
        places = (index[name].tolist() for name in ("shard", "offset", "size"))
        for shard, offset, size in zip(*places, strict=True):
            if self._held:
                record = self._held[shard][offset : offset + size]
            else:
                record = os.pread(self._shards[shard], size, offset)
            if len(record) != size or not is_intact(record):
                path = _shard_path(self.folder, shard)
                raise PotflowError(f"{path}: damaged at byte {offset}. {REMAKE}")
            yield record

    def content_of(self, rows: Integers) -> int:
        """A hash of these records in this order, whatever they are named or wherever stored."""
        return hash64(self._index["content"][rows].tobytes())


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
