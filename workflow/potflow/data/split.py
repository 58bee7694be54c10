"""Assigns structures to parts: by a hash of their geometry, in whole groups, or by time."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from potflow.cells import as_cell
from potflow.config import PARTS, Split
from potflow.data.catalogue import Catalogue
from potflow.data.shuffle import scramble
from potflow.errors import PotflowError
from potflow.files import damaged, open_result, staged
from potflow.structure import Integers


def assign_parts(
    catalogue: Catalogue, split: Split, where: str, rows: Integers | None = None
) -> dict[str, Integers]:
    """The rows in each part, of `rows` or else of all. `where` names the config entry."""
    rows = np.arange(len(catalogue)) if rows is None else rows
    rank = scramble(catalogue.fingerprints[rows], split.seed)
    shuffled = rows[np.lexsort((catalogue.ids[rows], catalogue.energies[rows], rank))]
    sizes = _counts(split, len(rows), where)
    if split.group_by:
        parts = _by_groups(shuffled, _groups(catalogue, split)[shuffled], sizes, split, where)
    else:
        order = _from_the_end(catalogue, rows) if split.tail else shuffled
        # Training comes last, so that another training size keeps the other parts as they are.
        parts, start = {}, 0
        for part in (part for part in reversed(PARTS) if part in sizes):
            parts[part] = order[start : (start := start + sizes[part])]
    return dict(reversed(parts.items()))


def _files(catalogue: Catalogue) -> Integers:
    """A number for each row's file. A file's rows lie together, in its own order."""
    names = np.strings.rpartition(catalogue.ids, b"@")[0]
    return np.concatenate([[0], np.cumsum(names[1:] != names[:-1])])


def _groups(catalogue: Catalogue, split: Split) -> Integers:
    if split.group_by == "file":
        return _files(catalogue)
    values: Any = catalogue.counts if split.group_by == "formula" else catalogue.groups
    return np.unique(values, axis=0, return_inverse=True)[1]


def _from_the_end(catalogue: Catalogue, rows: Integers) -> Integers:
    """Each file's last frames first, and from each file in proportion to its length."""
    _, starts, files, lengths = np.unique(
        _files(catalogue)[rows], return_index=True, return_inverse=True, return_counts=True
    )
    progress = (np.arange(len(rows)) - starts[files] + 0.5) / lengths[files]
    return rows[np.argsort(progress, kind="stable")[::-1]]


def _by_groups(
    rows: Integers, groups: Integers, sizes: Mapping[str, int], split: Split, where: str
) -> dict[str, Integers]:
    """Each part takes whole groups, in a seeded order, while they bring it nearer to its size."""
    _, firsts, groups, lengths = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    if len(lengths) < len(sizes):
        raise PotflowError(
            f"{where}: `group_by: {split.group_by}` gives {len(lengths)} groups, too few for "
            f"{len(sizes)} parts. Group by something finer, or use `tail: true` for a trajectory."
        )
    # By the first structure's own rank, large groups would tend to come first.
    lottery = scramble(firsts.astype(np.uint64), split.seed)
    free, parts = np.argsort(lottery).tolist(), {}
    wanted = [part for part in reversed(PARTS) if part in sizes]
    takes_the_rest = sum(sizes.values()) == len(rows)
    for done, part in enumerate(wanted, 1):
        room, taken = len(rows) if part == "train" and takes_the_rest else sizes[part], set[int]()
        for group in free:
            if lengths[group] < 2 * room and len(free) - len(taken) > len(wanted) - done:
                taken.add(group)
                room -= lengths[group]
        taken = taken or {min(free, key=lengths.__getitem__)}
        free = [group for group in free if group not in taken]
        parts[part] = rows[np.isin(groups, list(taken))]
    return parts


def _counts(split: Split, total: int, where: str) -> dict[str, int]:
    if split.is_all_test:
        return {"test": total}
    sizes = split.sizes()
    counts = {
        part: size if isinstance(size, int) else max(1, math.floor(size * total + 0.5))
        for part, size in sizes.items()
    }
    rest = total - sum(count for part, count in counts.items() if part != "train")
    fractions = [size for size in sizes.values() if isinstance(size, float)]
    if "train" not in sizes:
        counts["train"] = rest
    elif len(fractions) == len(sizes):
        # Rounding must neither lose a structure nor ask for one too many.
        whole = math.isclose(sum(fractions), 1.0)
        counts["train"] = rest if whole else min(rest, counts["train"])
    if not 0 < counts["train"] <= rest:
        asked = ", ".join(f"{part}: {size}" for part, size in sizes.items())
        raise PotflowError(
            f"{where}: {{{asked}}} needs more than the {total} structures that there are. "
            "Ask for fewer, leave a part out, or add data."
        )
    return counts


def write_split(path: Path, catalogue: Catalogue, parts: Mapping[str, Integers]) -> None:
    with staged(path) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        for number, (part, rows) in enumerate(parts.items()):
            ids = [as_cell(name.decode()) for name in catalogue.ids[rows]]
            table = pd.DataFrame({"id": ids, "part": part, "row": rows})
            table.to_csv(stream, index=False, header=number == 0)


def read_split(path: Path) -> dict[str, Integers]:
    with open_result(path) as stream:
        try:
            table = pd.read_csv(stream, usecols=["part", "row"], dtype={"row": np.int64})
        except ValueError as error:
            raise damaged(path, error) from None
    if table.empty:
        raise damaged(path, "it lists no structure")
    return {str(part): rows.to_numpy() for part, rows in table.groupby("part", sort=False)["row"]}
