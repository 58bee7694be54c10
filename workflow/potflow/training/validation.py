"""Scores a potential on the validation part."""

from collections import Counter

import numpy as np

from potflow.data.batches import Part
from potflow.models.potential import Potential
from potflow.models.predict import Predictor
from potflow.training.losses import Loss


class Validator:
    def __init__(self, potential: Potential, part: Part, loss: Loss) -> None:
        self._loss, self._structures = loss, len(part)
        self._predictor = Predictor(potential, loss.needs_derivatives)
        self._feed = self._predictor.feed(part)

    def __call__(self) -> dict[str, float]:
        loss = 0.0
        sums: dict[str, float] = {"energy": 0.0, "forces": 0.0}
        counts: Counter[str] = Counter()
        for batch, predicted in self._predictor.batches(self._feed):
            loss += float(self._loss.total(predicted, batch))
            compared = {
                "energy": (predicted.energies, batch.energies),
                "forces": (predicted.forces, batch.forces),
            }
            for name, (values, labels) in compared.items():
                if values is not None:
                    errors = np.abs(values - labels)[~np.isnan(labels)]
                    sums[name] += float(errors.sum())
                    counts[name] += errors.size
        errors_by_label = {
            f"validation_{name}_mae": sums[name] / n for name, n in (+counts).items()
        }
        return {"validation_loss": loss / self._structures} | errors_by_label
