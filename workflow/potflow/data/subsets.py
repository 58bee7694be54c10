"""Smaller training parts, each within the next, for a curve of error against size."""

import math

import numpy as np

from potflow.data.catalogue import Catalogue
from potflow.data.shuffle import scramble
from potflow.errors import PotflowError
from potflow.structure import Integers


def training_subset(
    catalogue: Catalogue, rows: Integers, size: int | float, seed: int, where: str
) -> Integers:
    """`size` is a count, or a fraction of `rows`. Of a random split, these are its first rows."""
    count = size if isinstance(size, int) else max(1, math.floor(size * len(rows) + 0.5))
    if count > len(rows):
        raise PotflowError(
            f"{where}: a training size of {size} is more than the {len(rows)} structures of the "
            "training part. Ask for fewer, or write `train_size: 1.0` for all of them."
        )
    order = np.argsort(scramble(catalogue.fingerprints[rows], seed), kind="stable")
    return rows[np.sort(order[:count])]
