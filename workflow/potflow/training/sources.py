"""Turns whatever a user gives as data into structures, or into a part of a cache."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from potflow.data.api import read, read_to_predict
from potflow.data.batches import Part
from potflow.data.cache import Cache
from potflow.errors import PotflowError
from potflow.structure import Structure, is_marked_isolated


def cached(data: Any) -> Part | None:
    """The part that `data` stands for, if it is a part, a cache or a cache's folder."""
    if isinstance(data, str | os.PathLike) and Path(data, "cache.json").is_file():
        data = Cache(Path(data))
    if isinstance(data, Cache):
        return Part(data, np.arange(len(data.catalogue)))
    return data if isinstance(data, Part) else None


def structures_in(data: Any, labelled: bool = True) -> Iterator[Structure]:
    if (part := cached(data)) is not None:
        return _stored(part)
    if isinstance(data, Structure):
        return iter([data])
    # Structures are read already, and a second reading would rename them.
    if isinstance(data, Iterable) and not isinstance(data, str | Atoms | Mapping):
        rest = iter(data)
        head = list(islice(rest, 1))
        if not head or isinstance(head[0], Structure):
            return chain(head, rest)
        data = data if isinstance(data, list | tuple) else chain(head, rest)
    return read(data) if labelled else read_to_predict(data)


def part_of(data: Any, cutoff: float, isolated: list[Structure], where: str) -> Part:
    """Frames that are marked as isolated atoms go to `isolated` instead. `where` names the call."""
    if (part := cached(data)) is None:
        structures = without_isolated(structures_in(data), isolated)
        if head := list(islice(structures, 1)):
            part = cached(Cache.of(chain(head, structures), cutoff))
    if not part:
        raise PotflowError(f"{where}: the data holds no structure, isolated atoms aside.")
    if part.cache.cutoff < cutoff:
        raise PotflowError(
            f"{part.cache.folder}: holds pairs up to {part.cache.cutoff} Å, but the model "
            f"needs {cutoff} Å. Use a cache with the model's cutoff."
        )
    return part


def without_isolated(
    structures: Iterable[Structure], isolated: list[Structure]
) -> Iterator[Structure]:
    for structure in structures:
        if not is_marked_isolated(structure):
            yield structure
        elif len(structure.numbers) == 1 and structure.energy is not None:
            isolated.append(structure)
        else:
            raise PotflowError(
                f"{structure.id}: is marked IsolatedAtom, but is not one atom with an energy. "
                "Remove the mark, or the frame."
            )


def ids_of(part: Part) -> list[str]:
    return [name.decode() for name in part.cache.catalogue.ids[part.rows]]


def _stored(part: Part) -> Iterator[Structure]:
    for row, name in zip(part.rows[:, None], ids_of(part), strict=True):
        record = part.cache.read(row)
        yield Structure(
            id=name,
            numbers=record["numbers"],
            positions=record["positions"].reshape(-1, 3),
            cell=record["cell"].reshape(3, 3),
            pbc=record["pbc"].astype(bool),
            energy=float(record["energy"][0]) if record.has("energy")[0] else None,
            forces=record["forces"].reshape(-1, 3) if record.has("forces")[0] else None,
            stress=record["stress"] if record.has("stress")[0] else None,
            config_type=record.texts("config_type")[0],
        )
