"""Made-up molecules, and small potentials to go with them."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ase import Atoms

from potflow.config import Model
from potflow.data.batches import Batch, Part
from potflow.data.cache import Cache, build_cache
from potflow.data.catalogue import Catalogue
from potflow.data.dress import Dress
from potflow.data.table import Table
from potflow.models.potential import Potential
from potflow.models.predict import Predictor
from potflow.structure import Structure

# As large as real total energies, so that a sum in float32 would show.
ATOM_ENERGIES = {1: -13.613, 6: -1029.863, 7: -1485.302, 8: -2042.611, 9: -2713.484}
DRESS = Dress(list(ATOM_ENERGIES), list(ATOM_ENERGIES.values()), transferable=True)
TINY = Model(
    name="pinet", depth=1, n_basis=2, pp_nodes=[4], pi_nodes=[4], ii_nodes=[4], out_nodes=[4]
)


def molecules(count: int, seed: int = 0, elements: Sequence[int] = (1, 6, 8)) -> list[Atoms]:
    """Three to six atoms each, near the corners of a cube."""
    rng = np.random.default_rng(seed)
    corners = 1.5 * np.array(list(np.ndindex(2, 2, 2)))
    return [
        Atoms(
            numbers=rng.choice(elements, size),
            positions=rng.permutation(corners)[:size] + rng.normal(0, 0.15, (size, 3)),
        )
        for size in rng.integers(3, 7, count)
    ]


def dress_of(atoms: Atoms) -> float:
    return sum(ATOM_ENERGIES.get(number, 0.0) for number in atoms.numbers)


def label_of(atoms: Atoms) -> float:
    """The dress, and a repulsion between each two atoms that the dress cannot fit."""
    distances = atoms.get_all_distances()[np.triu_indices(len(atoms), 1)]
    return dress_of(atoms) + float(np.sum(4 * np.exp(-distances)))


def part_of(
    frames: Sequence[Atoms], parent: Path, cutoff: float = 4.0, file: str = "toy.xyz"
) -> Part:
    """Every row of a new cache, somewhere below `parent`, of these frames with `label_of`."""
    table = Table.of(
        [
            Structure(
                id=f"{file}@{number}",
                numbers=atoms.numbers.astype(np.uint8),
                positions=atoms.positions,
                cell=atoms.cell.array,
                pbc=atoms.pbc,
                energy=label_of(atoms),
            )
            for number, atoms in enumerate(frames)
        ]
    )
    folder = Path(tempfile.mkdtemp(dir=parent))
    table.save(folder / "shard-00000.npz")
    Catalogue.of(table).save(folder)
    build_cache(folder, cutoff, folder / "cache")
    return Part(Cache(folder / "cache"), np.arange(len(frames)))


def random_potential(settings: Model = TINY, dress: Dress = DRESS) -> Potential:
    """Unlike in a new potential, no bias is zero, so one that is lost or misplaced shows."""
    potential = Potential(settings, dress, energy_scale=0.3)
    rng = np.random.default_rng(0)
    weights = potential.get_weights()
    potential.set_weights({k: w + rng.normal(0, 0.05, w.shape) for k, w in weights.items()})
    return potential


def predicted(predictor: Predictor, part: Part) -> np.ndarray:
    """The energy less the dress, in eV, of each row of the part, in order."""
    batches = predictor.batches(predictor.feed(part))
    return np.concatenate([[], *(own.energies[batch.weights > 0] for batch, own in batches)])


def residual_energies(potential: Potential, batch: Batch) -> np.ndarray:
    """Each energy less its dress, padding too, without compiling."""
    return potential.predict(batch).energies.numpy()


def same_weights(one: Potential, other: Potential) -> bool:
    """To the last bit."""
    ours, theirs = ({k: w.tobytes() for k, w in p.get_weights().items()} for p in (one, other))
    return ours == theirs
