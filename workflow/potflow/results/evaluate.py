"""Predictions and metrics for every part of a run."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from potflow.data.batches import Part
from potflow.errors import PotflowError
from potflow.files import staged, write_arrays, write_json
from potflow.models.potential import Potential
from potflow.models.predict import Predictor

_COLUMNS = ["id", "part", "atoms", "energy", "energy_predicted"]


def predict_parts(potential: Potential, parts: Mapping[str, Part]) -> dict[str, pd.DataFrame]:
    """For each part, a row for each structure, in the source's order.

    A structure with an element that the model has not seen keeps its row, with no prediction.
    """
    predictor = Predictor(potential)
    tables = {}
    for name, part in parts.items():
        catalogue, rows = part.cache.catalogue, np.sort(part.rows)
        dress = potential.dress.totals(catalogue)[rows]
        known = np.isfinite(dress)
        predicted = dress.copy()
        predicted[known] += predictor.residual_energies(
            predictor.feed(Part(part.cache, rows[known]))
        )
        if (failed := rows[known & ~np.isfinite(predicted)]).size:
            raise PotflowError(
                f"{catalogue.ids[failed[0]].decode()}: the model's energy is not finite. "
                "Check that structure, or train again with a lower `learning_rate`."
            )
        tables[name] = pd.DataFrame(
            {
                "id": [text.decode() for text in catalogue.ids[rows]],
                "part": name,
                "atoms": part.cache.atoms[rows],
                "energy": catalogue.energies[rows],
                "energy_predicted": predicted,
                "dress": dress,
            }
        )
    return tables


def metrics_of(table: pd.DataFrame) -> dict[str, float]:
    """Errors in eV. `structures` counts those that the errors are over."""
    scored = table.dropna(subset="energy_predicted")
    metrics: dict[str, float] = {"structures": len(scored)}
    if len(scored) < len(table):
        metrics["structures_with_unseen_elements"] = len(table) - len(scored)
    if len(scored):
        errors = (scored["energy_predicted"] - scored["energy"]).abs()
        metrics |= {
            "energy_mae": float(errors.mean()),
            "energy_rmse": float(np.sqrt((errors**2).mean())),
            "energy_per_atom_mae": float((errors / scored["atoms"]).mean()),
            "dress_only_energy_mae": float((scored["dress"] - scored["energy"]).abs().mean()),
        }
    return metrics


def write_results(
    tables: Mapping[str, pd.DataFrame], metrics: Path, predictions: Path, parity: Path
) -> None:
    write_json(metrics, {name: metrics_of(table) for name, table in tables.items()})
    with staged(predictions) as partial:
        pd.concat(tables.values()).to_csv(partial, columns=_COLUMNS, index=False)
    # Less the dress: on the scale of total energies, any model looks perfect.
    points = {
        f"part:{name}": t[["energy", "energy_predicted"]]
        .sub(t["dress"], axis=0)
        .dropna()
        .to_numpy()
        for name, t in tables.items()
    }
    write_arrays(parity, points)
