"""Sets each structure's prediction beside its labels."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from potflow.data.batches import Batch, Part
from potflow.errors import PotflowError
from potflow.models.potential import Potential, Prediction
from potflow.models.predict import Predictor
from potflow.structure import Floats

# Enough for a parity plot and a committee's error, and a part's forces need not fit in memory.
_MOST_POINTS = 100_000
_PER_STRUCTURE = [
    f"{label}_{what}" for label in ("forces", "stress") for what in ("mae", "mse", "zero_mae")
]


@dataclass
class Scores:
    """Of one part. `table` has a row for each structure, with NaN where there is nothing to say.

    `element_errors` is (2, elements): sums of absolute force errors, and counts of components.
    `points` has (components, 2) for forces and for stress: label and prediction. Of a large part
    it has a sample of whole atoms or tensors, which is the same for every model.
    """

    table: pd.DataFrame
    element_errors: Floats
    points: dict[str, list[Floats]] = field(default_factory=lambda: {"forces": [], "stress": []})


def score(potential: Potential, predictor: Predictor, part: Part, name: str) -> Scores:
    """In the source's order. A structure with an unseen element keeps its row, unpredicted."""
    cache, rows = part.cache, np.sort(part.rows)
    dress = potential.dress.totals(cache.catalogue)[rows]
    known = np.flatnonzero(np.isfinite(dress))
    columns = {key: np.full(len(rows), np.nan) for key in ["energy_predicted", *_PER_STRUCTURE]}
    config_types = np.full(len(rows), "", dtype=object)
    scores = Scores(pd.DataFrame(), np.zeros((2, len(potential.dress.elements))))
    components = {
        "forces": 3 * int(part.atoms[part.has("forces")].sum()),
        "stress": 6 * int(part.has("stress").sum()),
    }
    # By lot: in a trajectory, a stride would meet the same few atoms of every frame.
    lots = {label: np.random.default_rng(0) for label in components}
    start = 0
    for batch, predicted in predictor.batches(predictor.feed(Part(cache, rows[known]))):
        count = int(np.count_nonzero(batch.weights))
        places = known[start : (start := start + count)]
        _check_finite(batch, predicted, cache.catalogue.ids[rows[places]])
        records = cache.read(rows[places])
        config_types[places] = records.texts("config_type")
        columns["energy_predicted"][places] = dress[places] + predicted.energies[:count]
        # Labels come from the records: those of the batch are only float32.
        compared = {}
        if (has := records.has("forces")).any():
            atoms = np.flatnonzero(np.repeat(has, cache.atoms[rows[places]]))
            labels, values = records["forces"].reshape(-1, 3), predicted.forces[atoms]
            compared["forces"] = (labels, values, batch.owners[atoms])
            np.add.at(scores.element_errors[0], batch.species[atoms], abs(values - labels).sum(1))
            np.add.at(scores.element_errors[1], batch.species[atoms], 3)
        if (has := records.has("stress")).any():
            owners = np.flatnonzero(has)
            volumes = np.abs(np.linalg.det(records["cell"].reshape(-1, 3, 3)[owners]))
            values = -predicted.virials[owners] / volumes[:, None]
            compared["stress"] = (records["stress"].reshape(-1, 6), values, owners)
        for label, (labels, values, owners) in compared.items():
            errors = values - labels
            for what, each in ("mae", abs(errors)), ("mse", errors**2), ("zero_mae", abs(labels)):
                columns[f"{label}_{what}"][places] = _means(each.mean(axis=1), owners, count)
            drawn = lots[label].random(len(labels)) * components[label] < _MOST_POINTS
            scores.points[label].append(np.stack([labels, values], -1)[drawn].reshape(-1, 2))
    scores.table = pd.DataFrame(
        {
            "id": [text.decode() for text in cache.catalogue.ids[rows]],
            "part": name,
            "atoms": cache.atoms[rows],
            "energy": cache.catalogue.energies[rows],
            "dress": dress,
            "config_type": config_types,
            **columns,
        }
    )
    return scores


def _means(values: Floats, owners: np.ndarray, structures: int) -> Floats:
    counts = np.bincount(owners, minlength=structures)
    return np.bincount(owners, values, structures) / np.where(counts, counts, np.nan)


def _check_finite(batch: Batch, predicted: Prediction, ids: np.ndarray) -> None:
    failed = np.flatnonzero(~np.isfinite(predicted.energies[: len(ids)])).tolist()
    if predicted.forces is not None:
        failed += batch.owners[~np.isfinite(predicted.forces).all(axis=1)].tolist()
    if failed and min(failed) < len(ids):
        raise PotflowError(
            f"{ids[min(failed)].decode()}: the model's energy or forces are not finite. "
            "Check that structure, or train again with a lower `learning_rate`."
        )
