"""Predictions and metrics for every part of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from potflow.cells import as_cell
from potflow.data.batches import Part
from potflow.data.catalogue import symbols
from potflow.files import staged, write_arrays, write_json
from potflow.models.potential import Potential
from potflow.models.predict import Predictor
from potflow.results.scores import Scores, score

_COLUMNS = ["id", "part", "atoms", "energy", "energy_predicted"]
_WORST_LISTED = 10


def predict_parts(potential: Potential, parts: Mapping[str, Part]) -> dict[str, Scores]:
    labelled = any(p.has("forces").any() or p.has("stress").any() for p in parts.values())
    predictor = Predictor(potential, derivatives=labelled)
    return {name: score(potential, predictor, part, name) for name, part in parts.items()}


def metrics_of(table: pd.DataFrame) -> dict[str, float]:
    """Errors in eV and Å, each over the predicted structures that have its label."""
    predicted = table.dropna(subset="energy_predicted")
    metrics: dict[str, float] = {"structures": len(predicted)}
    if len(predicted) < len(table):
        metrics["structures_with_unseen_elements"] = len(table) - len(predicted)
    for label, column in ("energy", "energy"), ("forces", "forces_mae"), ("stress", "stress_mae"):
        own = predicted.dropna(subset=column)
        if not len(own):
            continue
        if len(own) < len(predicted):
            metrics[f"structures_with_{label}"] = len(own)
        if label == "energy":
            errors = (own["energy_predicted"] - own["energy"]).abs()
            metrics |= {
                "energy_mae": float(errors.mean()),
                "energy_rmse": float(np.sqrt((errors**2).mean())),
                "energy_per_atom_mae": float((errors / own["atoms"]).mean()),
                "dress_only_energy_mae": float((own["dress"] - own["energy"]).abs().mean()),
            }
            continue
        # Per component, so a structure's forces count by its atoms.
        weights = own["atoms"] if label == "forces" else None
        mae, mse, zero = (
            float(np.average(own[f"{label}_{what}"], weights=weights))
            for what in ("mae", "mse", "zero_mae")
        )
        metrics |= {f"{label}_mae": mae, f"{label}_rmse": mse**0.5, f"zero_{label}_mae": zero}
    return metrics


def breakdown_of(scores: Scores, elements: list[int]) -> dict[str, Any]:
    """Where a part's errors lie: by element, by `config_type`, and its worst structures."""
    table = scores.table.dropna(subset="energy_predicted")
    table = table.assign(
        energy_per_atom_error=(table["energy_predicted"] - table["energy"]).abs() / table["atoms"]
    )
    by_element = zip(symbols(elements), *scores.element_errors.tolist(), strict=True)
    kinds = table.groupby("config_type") if table["config_type"].ne("").any() else ()
    return {
        "elements": {
            symbol: {"atoms": round(count / 3), "forces_mae": total / count}
            for symbol, total, count in by_element
            if count
        },
        "config_types": {str(kind): metrics_of(own) for kind, own in kinds},
        "worst": {
            column: dict(zip(worst["id"], worst[column].tolist(), strict=True))
            for column in ("energy_per_atom_error", "forces_mae", "stress_mae")
            if len(worst := table.dropna(subset=column).nlargest(_WORST_LISTED, column))
        },
    }


def write_results(
    parts: Mapping[str, Scores], metrics: Path, predictions: Path, parity: Path
) -> None:
    write_json(metrics, {name: metrics_of(scores.table) for name, scores in parts.items()})
    table = pd.concat([scores.table for scores in parts.values()])
    table = table.assign(id=table["id"].map(as_cell), part=table["part"].map(as_cell))
    labelled = [column for column in ("forces_mae", "stress_mae") if table[column].notna().any()]
    with staged(predictions) as partial:
        table.to_csv(partial, columns=_COLUMNS + labelled, index=False)
    points = {}
    for name, scores in parts.items():
        # Less the dress: on the scale of total energies, any model looks perfect.
        energies = scores.table[["energy", "energy_predicted"]].sub(scores.table["dress"], axis=0)
        points[f"energy:{name}"] = energies.dropna().to_numpy()
        points[f"atoms:{name}"] = scores.table["atoms"][energies.notna().all(axis=1)].to_numpy()
        points |= {f"{label}:{name}": np.concatenate(p) for label, p in scores.points.items() if p}
    write_arrays(parity, points)
