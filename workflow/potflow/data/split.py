"""Assigns structures to parts by their geometry, so that file names and order play no role."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from potflow.config import PARTS, Split
from potflow.data.catalogue import Catalogue
from potflow.data.shuffle import scramble
from potflow.errors import PotflowError
from potflow.files import damaged, open_result, staged
from potflow.structure import Integers


def assign_parts(catalogue: Catalogue, split: Split, where: str) -> dict[str, Integers]:
    """The catalogue's rows in each part, in shuffled order. `where` names the config entry."""
    rank = scramble(catalogue.fingerprints, split.seed)
    order = np.lexsort((catalogue.ids, catalogue.energies, rank))
    sizes = _counts(split, len(catalogue), where)
    # Training comes last, so that another training size keeps the other parts as they are.
    parts, start = {}, 0
    for part in reversed(PARTS):
        if part in sizes:
            parts[part] = order[start : start + sizes[part]]
            start += sizes[part]
    return dict(reversed(parts.items()))


def _counts(split: Split, total: int, where: str) -> dict[str, int]:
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
            ids = [name.decode() for name in catalogue.ids[rows]]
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
