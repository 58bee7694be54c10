"""The split of a dataset that extends another: nothing that was trained on becomes a test."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from potflow.config import PARTS, Split
from potflow.data.catalogue import Catalogue
from potflow.data.split import assign_parts
from potflow.errors import PotflowError, note
from potflow.structure import Integers


def extend_parts(
    catalogue: Catalogue,
    kept: Integers,
    is_old: NDArray[np.bool_],
    earlier: Catalogue,
    earlier_parts: Mapping[str, Integers],
    split: Split,
    where: str,
) -> dict[str, Integers]:
    """Of the `kept` rows, old ones keep their part, or their lack of one. `split` is for the new.

    A new copy of an old structure, and a new member of an old group, join that part.
    """
    old, new = kept[is_old[kept]], kept[~is_old[kept]]
    names = [part for part in PARTS if part in earlier_parts]
    parts = {p: old[np.isin(catalogue.ids[old], earlier.ids[earlier_parts[p]])] for p in names}
    groups, count = _lasting_groups(catalogue, split), len(new)
    # Training first, as it must win where the earlier parts overlap.
    for part in names:
        joins = np.isin(catalogue.likenesses[new], earlier.likenesses[earlier_parts[part]])
        if groups is not None:
            joins |= np.isin(groups[new], groups[parts[part]])
        parts[part], new = np.concatenate([parts[part], new[joins]]), new[~joins]
    if len(new) < count:
        what = "geometry" if groups is None else "geometry or the group"
        note(
            f"{where}: {count - len(new):,} of the {count:,} new structures have the {what} of an "
            "old one, and join its part."
        )
    for part, rows in _divided(catalogue, new, split, where).items():
        parts[part] = np.concatenate([parts.get(part, rows[:0]), rows])
    return {part: parts[part] for part in PARTS if len(parts.get(part, ()))}


def check_trainable(parts: Mapping[str, Integers], dataset: str) -> None:
    """The config alone cannot tell this of a dataset that extends another."""
    if "train" not in parts:
        raise PotflowError(
            f"datasets.{dataset}: no structure, old or new, is in its training part. "
            "Give its `split` a `train` part, or loosen its `filter` and `exclude`."
        )


def _lasting_groups(catalogue: Catalogue, split: Split) -> Any:
    """None where no group can have both old and new members, as no file has."""
    if split.group_by == "formula":
        return np.unique(catalogue.counts, axis=0, return_inverse=True)[1]
    return catalogue.groups if split.group_key else None


def _divided(catalogue: Catalogue, rows: Integers, split: Split, where: str) -> dict[str, Integers]:
    sizes = split.sizes()
    # The earlier parts still serve, so a round of one or two structures need not fill each.
    if len(rows) < len(PARTS) and all(isinstance(size, float) for size in sizes.values()):
        return {"test" if split.is_all_test else "train": rows}
    return assign_parts(catalogue, split, f"{where} (for the new structures)", rows)
