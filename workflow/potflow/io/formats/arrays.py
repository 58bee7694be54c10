"""Arrays with a row for each frame, from Python."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from potflow.errors import PotflowError
from potflow.io.raw import Dialect, RawFrame

_ARRAYS = Dialect("arrays")


def frames_of(given: Mapping[str, Any], name: str) -> Iterator[RawFrame]:
    if not {"numbers", "positions"} <= given.keys():
        raise PotflowError(f"{name}: needs `numbers` and `positions`. Give both.")
    for number, positions in enumerate(given["positions"]):
        shared = np.ndim(given["numbers"][0]) == 0
        own = {
            k: v[number] for k, v in given.items() if k in ("energy", "forces", "stress", "cell")
        }
        numbers = given["numbers"] if shared else given["numbers"][number]
        yield RawFrame(name, number, _ARRAYS, numbers, positions, own.get("cell"), None, own, own)
