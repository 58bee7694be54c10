"""The mean and the spread of several models' labels."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path
from typing import NamedTuple

import numpy as np

from potflow.data.neighbours import find_pairs
from potflow.models.engine import Engine, Labelled
from potflow.models.potential import Potential
from potflow.models.reach import ReachWarning
from potflow.structure import Floats, Structure


class Verdict(NamedTuple):
    """The deviations divide by the number of models. `forces_std` is (atoms, 3)."""

    mean: Labelled
    energy_std: float
    forces_std: Floats


def engines_of(members: Sequence[Path]) -> list[Engine]:
    """A folder that is given twice counts twice, but is loaded and warned of once."""
    reach = ReachWarning()
    engines = {path: Engine(Potential.load(path), reach) for path in dict.fromkeys(members)}
    return [engines[path] for path in members]


def verdict_on(structure: Structure, engines: Sequence[Engine]) -> Verdict:
    pairs = find_pairs(structure, max(engine.cutoff for engine in engines))
    return _joined([engine.label(structure, pairs) for engine in engines])


def verdicts_on(structures: Iterable[Structure], engines: Sequence[Engine]) -> Iterator[Verdict]:
    """In order, many at a time. It reads at most one batch ahead."""
    copies = zip(engines, tee(structures, len(engines)), strict=True)
    streams = [engine.label_each(copy) for engine, copy in copies]
    return map(_joined, zip(*streams, strict=True))


def _joined(votes: Sequence[Labelled]) -> Verdict:
    if len(votes) == 1:
        return Verdict(votes[0], 0.0, np.zeros_like(votes[0].forces))
    energies, forces = [vote.energy for vote in votes], [vote.forces for vote in votes]
    stresses = [vote.stress for vote in votes if vote.stress is not None]
    mean = Labelled(
        energy=float(np.mean(energies)),
        energies=np.mean([vote.energies for vote in votes], axis=0),
        forces=np.mean(forces, axis=0),
        stress=np.mean(stresses, axis=0) if stresses else None,
    )
    return Verdict(mean, float(np.std(energies)), np.std(forces, axis=0))
