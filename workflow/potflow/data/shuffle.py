"""Seeded orders that no library's version can change."""

import numpy as np
from numpy.typing import NDArray


def scramble(values: NDArray[np.uint64], *seeds: int) -> NDArray[np.uint64]:
    """A one-to-one hash of each value. Sorting by it shuffles, in another way for each seed."""
    salt = np.zeros(1, dtype=np.uint64)
    for seed in seeds:
        salt = _mix(salt ^ np.uint64(seed))
    return _mix(_mix(values) ^ salt)


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The SplitMix64 output function."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
