"""Scores a potential on a part: on one device, or on all of a team's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import tensorflow as tf

from potflow.data.batches import Part
from potflow.models.predict import Predictor
from potflow.training.objective import Objective, OwnLoss
from potflow.training.team import Team

# For each score, a sum and what to divide it by.
Totals = Mapping[str, np.ndarray]


def totals_of(predictor: Predictor, part: Part, loss: Objective) -> Totals:
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for batch, predicted in predictor.batches(predictor.feed(part)):
        structures = np.count_nonzero(batch.weights)
        own = isinstance(loss, OwnLoss) and loss.terms(predicted, batch)
        terms = own or {"": loss.total(predicted, batch)}
        totals["loss"] += sum(map(float, terms.values())), structures
        for name in filter(None, terms):
            totals[f"{name}_loss"] += float(terms[name]), structures
        compared = {
            "energy": (predicted.energies, batch.energies),
            "forces": (predicted.forces, batch.forces),
        }
        for name, (values, labels) in compared.items():
            if values is not None:
                errors = np.abs(values - labels)[~np.isnan(labels)]
                totals[f"{name}_mae"] += float(errors.sum()), errors.size
    return totals


def means_of(totals: Totals) -> dict[str, float]:
    """A score is absent when its label is."""
    return {name: float(total / count) for name, (total, count) in totals.items() if count}


def validate(
    team: Team, predictors: Sequence[Predictor], part: Part, loss: Objective
) -> dict[str, float]:
    """Each device scores a share, and every process gets the same result."""

    def share(number: int) -> Totals:
        rows = part.rows[team.places[number] :: team.size]
        with tf.device(team.devices[number]):
            # A device without a share must still learn the names of the scores.
            own = replace(part, rows=rows if len(rows) else part.rows[:1])
            totals = totals_of(predictors[number], own, loss)
        return {name: total * bool(len(rows)) for name, total in totals.items()}

    if len(predictors) == 1:
        shares = [share(0)]
    else:
        with ThreadPoolExecutor(len(predictors)) as threads:
            shares = list(threads.map(share, range(len(predictors))))
    summed = team.sum(np.sum([list(totals.values()) for totals in shares], axis=0))
    return means_of(dict(zip(shares[0], summed, strict=True)))
