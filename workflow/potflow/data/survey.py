"""An even sample of each file's frames, in a few numbers each, to judge units and zeros by."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii, vdw_radii

from potflow.data.neighbours import find_pairs, lengths_of
from potflow.data.table import Table
from potflow.errors import PotflowError
from potflow.io.labels import Labels
from potflow.structure import Floats, Structure

_MOST_SAMPLES = 32
_MOST_FILES, _MOST_GROUPS = 200, 20_000
_FEWEST_FRAMES = 4
_REACH = 6.0  # Å
_MOST_ATOMS = 1000
_SMALL_MOVE = 0.15  # Å

# Noble gases form no bonds, so they lie further apart.
RADII = covalent_radii.copy()
RADII[[2, 10, 18, 36, 54]] = vdw_radii[[2, 10, 18, 36, 54]]


class Sample(NamedTuple):
    """NaN where the frame does not tell. Distances are in sums of two atoms' radii."""

    formula: Counter[int]
    energy: float
    shortest: float
    spacing: float  # the median, over atoms, of the distance to the nearest one
    coordination: float
    force: float  # the root mean square of a component, and likewise for stress
    stress: float
    volume: float  # for each atom
    slope: float  # the change of energy to the next frame, over the work of the forces


@dataclass
class Group:
    """Frames that should share their units and their zero of energy: as a rule, one file's."""

    name: str
    labels: Labels
    frames: int = 0
    stride: int = 1
    samples: list[Sample] = field(default_factory=list)

    def values(self, name: str) -> Floats:
        values = np.array([getattr(sample, name) for sample in self.samples], dtype=float)
        return values[~np.isnan(values)]


class Survey:
    def __init__(self, labels: Sequence[Labels]) -> None:
        """Of each file of the source, by its origin."""
        self._labels = labels
        self._groups: dict[Hashable, Group] = {}

    def add(self, table: Table) -> None:
        files = np.strings.rpartition(table.ids, b"@")[0].tolist()
        for row, (file, origin) in enumerate(zip(files, table.origins.tolist(), strict=True)):
            group = self._groups.get(file) or self._group(file, origin)
            if group.frames % group.stride == 0:
                follows = row + 1 < len(table) and files[row + 1] == file
                group.samples.append(_sample(table[row], table[row + 1] if follows else None))
                if len(group.samples) == _MOST_SAMPLES:
                    group.samples, group.stride = group.samples[::2], 2 * group.stride
            group.frames += 1

    def groups(self) -> list[Group]:
        """Many small files are judged together, by the nearest folder that holds enough frames."""
        groups = [group for group in self._groups.values() if group.frames >= _FEWEST_FRAMES]
        small = [group for group in self._groups.values() if group.frames < _FEWEST_FRAMES]
        if len(small) < _FEWEST_FRAMES:
            return list(self._groups.values())
        for depth in range(max(group.name.count("/") for group in small), -1, -1):
            pools = defaultdict(list)
            for group in small:
                pools[group.labels, _kind(group.name, depth)].append(group)
            small = []
            for pool in pools.values():
                if (frames := sum(group.frames for group in pool)) < _FEWEST_FRAMES and depth:
                    small += pool
                    continue
                samples = [sample for group in pool for sample in group.samples]
                name = pool[0].name + " and the files like it" * (len(pool) > 1)
                thinned = samples[:: -(-len(samples) // _MOST_SAMPLES)]
                groups.append(Group(name, pool[0].labels, frames, samples=thinned))
        return groups

    def _group(self, file: bytes, origin: int) -> Group:
        """Once there are many groups, a file joins those of its kind in its folder."""
        labels, name = self._labels[origin], file.decode()
        key: Hashable = file
        if len(self._groups) >= _MOST_FILES:
            key = labels, _kind(name, name.count("/") if len(self._groups) < _MOST_GROUPS else 1)
            name += " and the files like it"
        if key not in self._groups:
            self._groups[key] = Group(name, labels)
        return self._groups[key]


def _kind(name: str, depth: int) -> tuple[str, ...]:
    """Files with one suffix in one folder, down to this depth, are most likely from one code."""
    *folders, last = name.removesuffix(" and the files like it").split("/")
    return *folders[:depth], last.rpartition(".")[2].strip("0123456789")


def _sample(structure: Structure, following: Structure | None) -> Sample:
    def size(values: Floats | None) -> float:
        return np.nan if values is None else float(np.sqrt(np.mean(values**2)))

    energy = np.nan if structure.energy is None else structure.energy
    return Sample(
        Counter(structure.numbers.tolist()),
        energy,
        *_packing(structure),
        size(structure.forces),
        size(structure.stress),
        abs(float(np.linalg.det(structure.cell))) / len(structure.numbers) or np.nan,
        _slope(structure, following) if following else np.nan,
    )


def _packing(structure: Structure) -> tuple[float, float, float]:
    if len(structure.numbers) > _MOST_ATOMS:
        away = np.linalg.norm(structure.positions - structure.positions[0], axis=1)
        near = np.argsort(away)[:_MOST_ATOMS]
        structure = replace(
            structure, numbers=structure.numbers[near], positions=structure.positions[near]
        )
    try:
        pairs = find_pairs(structure, _REACH)
    except PotflowError:
        return 0.0, 0.0, np.nan  # too dense to search
    radii, (first, second) = RADII[structure.numbers], pairs.atoms.T
    if len(radii) == 1 and not len(first):
        return np.nan, np.nan, 0.0
    ratios = lengths_of(structure, pairs) / (radii[first] + radii[second])
    nearest = _REACH / (radii + radii.max())
    for atoms in first, second:
        np.minimum.at(nearest, atoms, ratios)
    coordination = 2 * np.sum(1 / (1 + (ratios / 1.3) ** 12)) / len(radii)
    return float(nearest.min()), float(np.median(nearest)), float(coordination)


def _slope(one: Structure, other: Structure) -> float:
    """1 where the forces are minus the gradient of the energy, by the trapezoid rule."""
    if one.energy is None or other.energy is None or one.forces is None or other.forces is None:
        return np.nan
    if not (np.array_equal(one.numbers, other.numbers) and np.array_equal(one.cell, other.cell)):
        return np.nan
    moves = other.positions - one.positions
    work = -float(np.sum((one.forces + other.forces) / 2 * moves))
    small = np.abs(moves).max() < _SMALL_MOVE
    return (other.energy - one.energy) / work if small and work else np.nan
