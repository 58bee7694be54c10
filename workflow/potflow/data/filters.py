"""Drops structures of a source by the size of their forces, and by their distance from a dress."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from potflow.cells import as_cell
from potflow.config import Filter
from potflow.data.catalogue import Catalogue
from potflow.data.outliers import dress_distances
from potflow.errors import PotflowError, note
from potflow.files import staged
from potflow.structure import Integers

_COLUMNS = ["id", "filter", "value"]


class Filtered(NamedTuple):
    """`dropped` has each dropped structure's id, the filter that did it, and its value there."""

    kept: Integers
    dropped: pd.DataFrame


def apply_filters(catalogue: Catalogue, limits: Filter, where: str) -> Filtered:
    """Forces come first, so what they drop plays no part in the dress. `where` is the setting."""
    kept, tables = np.ones(len(catalogue), dtype=bool), []
    for name, limit in limits.model_dump(exclude_none=True).items():
        by_force = name == "max_force"
        values = catalogue.largest_forces if by_force else dress_distances(catalogue, kept)
        rows = np.flatnonzero(kept & (values > limit))
        kept[rows] = False
        if len(rows):
            ids = [text.decode() for text in catalogue.ids[rows]]
            tables.append(pd.DataFrame(dict(zip(_COLUMNS, (ids, name, values[rows]), strict=True))))
            note(
                f"{where}.{name} drops {len(ids):,} of {len(kept):,} structures, such as {ids[0]}."
            )
    if not kept.any():
        raise PotflowError(f"{where}: drops every structure. Raise its limits, and check `units`.")
    dropped = pd.concat(tables) if tables else pd.DataFrame(columns=_COLUMNS)
    return Filtered(np.flatnonzero(kept), dropped)


def write_dropped(path: Path, filtered: Filtered) -> None:
    table = filtered.dropped.assign(id=filtered.dropped["id"].map(as_cell))
    with staged(path) as partial:
        table.to_csv(partial, index=False)
