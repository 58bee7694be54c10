"""Walks an HDF5 file, and reads nothing that lies outside it. A fault raises ValueError."""

import math
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from potflow.io.compression import BUFFER_BYTES
from potflow.io.formats.columns import Sliced
from potflow.io.formats.hdf5_heaps import GuardedFile
from potflow.io.values import as_text

MAGIC = b"\x89HDF\r\n\x1a\n"
# h5py picks among these by where in the library the damage was met.
DAMAGE = (OSError, RuntimeError, KeyError, TypeError, ValueError, OverflowError)
_MAX_CHUNK_BYTES = 1 << 30
_MAX_TEXT_BYTES = 1 << 12
_MAX_DEPTH = 64


class UnfitError(ValueError):
    """The file is whole, but is not read. Its message has the cause and the remedy."""


class Dataset(Sliced):
    def __init__(self, dataset: Any, file: GuardedFile) -> None:
        import h5py

        super().__init__(dataset)
        self._dataset, self._file = dataset, file
        if self.dtype.itemsize > _MAX_TEXT_BYTES:
            self.dtype = np.dtype(object)
        elif self.dtype.hasobject and h5py.check_string_dtype(self.dtype):
            self.dtype = np.dtype("S8")  # text of varying length, which h5py gives as objects

    def whole(self) -> Any:
        self._check_stored()
        return _as_text(super().whole())

    def rows(self) -> Iterator[Any]:
        self._check_stored()
        return map(_as_text, super().rows())

    def unit(self) -> Any:
        stated = _unit_attributes(self._dataset)
        return next((stated[key] for key in stated if key.lower() in ("units", "unit")), None)

    def _check_stored(self) -> None:
        """What was never written would be read as zeros, and as many as the shape may claim."""
        own = self._dataset
        if own.chunks is None:
            whole = own.id.get_storage_size() >= own.size * own.dtype.itemsize
        elif math.prod(own.chunks) * own.dtype.itemsize > _MAX_CHUNK_BYTES:
            raise UnfitError(f"`{own.name}` has chunks of over 1 GiB. Save it with smaller ones")
        else:
            counts = (-(-size // chunk) for size, chunk in zip(own.shape, own.chunks, strict=True))
            whole = own.id.get_num_chunks() >= math.prod(counts)
        if not whole:
            raise UnfitError(f"`{own.name}` was not written in full. Make the file again")
        if own.dtype.hasobject and not own.compression:  # which has a checksum of its own
            pieces = [(own.id.get_offset(), own.id.get_storage_size())]
            if own.chunks:
                chunks = map(own.id.get_chunk_info, range(own.id.get_num_chunks()))
                pieces = [(chunk.byte_offset, chunk.size) for chunk in chunks]
            for start, size in pieces:
                if start is not None and not own.shuffle and not own.fletcher32:
                    self._file.check_lengths(start, size, BUFFER_BYTES)


class Group(NamedTuple):
    """`units` has the attributes that may state a unit: the file's first, and its own last."""

    path: str
    datasets: dict[str, Dataset]
    units: tuple[dict[str, str], ...]


def _unit_attributes(item: Any) -> dict[str, str]:
    keys = (key for key in item.attrs if "unit" in as_text(key).lower())
    return {as_text(k): " ".join(map(as_text, np.ravel(item.attrs[k]).tolist())) for k in keys}


def _as_text(value: Any) -> Any:
    return value.astype("S") if isinstance(value, np.ndarray) and value.dtype.hasobject else value


def groups_of(path: Path) -> Generator[Group]:
    """Each group, once, in the order of their names."""
    import h5py

    with GuardedFile(path) as file, h5py.File(file, "r") as root:
        yield from _walk(root, file, set(), ())


def _walk(
    group: Any, file: GuardedFile, seen: set[int], units: tuple[dict[str, str], ...]
) -> Iterator[Group]:
    import h5py

    address = h5py.h5o.get_info(group.id).addr
    if address in seen:
        return
    seen.add(address)
    if len(units) > _MAX_DEPTH:
        raise UnfitError(f"groups nested past the limit of {_MAX_DEPTH}. Flatten them")
    datasets, inner = {}, []
    for name in sorted(group):
        # A soft link may lead on through an external one.
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise _elsewhere(group, name, "a link")
        item = group[name]
        if isinstance(item, h5py.Group):
            inner.append(name)
        elif isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise _elsewhere(group, name, "stored in another file")
            if item.shape is not None:
                datasets[name] = Dataset(item, file)
    units = (*units, _unit_attributes(group))
    yield Group(group.name, datasets, units)
    for name in inner:
        yield from _walk(group[name], file, seen, units)


def _elsewhere(group: Any, name: str, what: str) -> UnfitError:
    return UnfitError(
        f"`{group.name.rstrip('/')}/{name}` is {what}, which is not followed. "
        "Copy the data into the file, or name the file that holds it"
    )
