"""The calculator's time and memory per atom, on boxes of water from 1,500 to 24,000 atoms.

    python benchmarks/scaling.py

Each size has a process of its own, and they take turns. The model is an untrained PiNet2 at its
defaults, as the weights do not change the cost.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import molecule

import potflow
from table import Row, show

REPEATS = [(1, 1, 1), (2, 2, 1), (4, 2, 2)]
ROUNDS = 7
_SPACING = 3.1  # Å between molecules, for 1 g/cm³

_state: dict[str, Atoms] = {}


def water() -> Atoms:
    """500 molecules, each turned at random."""
    random, grid = np.random.default_rng(0), (5, 10, 10)
    box = Atoms(cell=_SPACING * np.array(grid), pbc=True)
    for place in np.ndindex(grid):
        one = molecule("H2O")
        one.euler_rotate(*random.uniform(0, 360, 3))
        one.translate(_SPACING * np.array(place) + random.normal(0, 0.1, 3))
        box += one
    return box


def save_model(folder: Path) -> None:
    from potflow.config import Model
    from potflow.data.dress import Dress
    from potflow.models.potential import Potential

    Potential(Model(name="pinet2"), Dress([1, 8], [0.0, 0.0], True), 1.0).save(folder)


def prepare(folder: Path, repeat: tuple[int, int, int]) -> tuple[int, float]:
    """The atom count, and the peak memory in bytes after compiling for one molecule."""
    small, _state["atoms"] = molecule("H2O"), water() * repeat
    small.calc = _state["atoms"].calc = potflow.Calculator(folder)
    small.get_forces()
    return len(_state["atoms"]), peak_bytes()


def peak_bytes() -> float:
    return 1024.0 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def one_step(seed: int) -> float:
    atoms = _state["atoms"]
    atoms.rattle(0.002, seed)
    start = time.perf_counter()
    atoms.get_forces()
    return time.perf_counter() - start


def rows(folder: Path) -> Iterator[Row]:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as writer:
        writer.submit(save_model, folder).result()
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in REPEATS]
        ready = [
            w.submit(prepare, folder, r).result() for w, r in zip(workers, REPEATS, strict=True)
        ]
        atoms, before = np.transpose(ready)
        # The first round compiles.
        rounds = [[w.submit(one_step, n).result() for w in workers] for n in range(ROUNDS + 1)][1:]
        after = np.array([worker.submit(peak_bytes).result() for worker in workers])
    measured = {
        "time per atom, µs": 1e6 * np.median(rounds, axis=0) / atoms,
        "added memory per atom, kB": (after - before) / atoms / 1e3,
    }
    for what, values in measured.items():
        each = ", ".join(f"{v:.0f} at {n:,.0f}" for v, n in zip(values, atoms, strict=True))
        ratio = values.max() / values.min()
        yield Row(what, f"{each} atoms: within {ratio:.2f} ×", "within 1.5 ×", ratio <= 1.5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(show(rows(Path(scratch, "model"))))
