"""summary.csv: the metrics of every run, seed and part, and the settings that were swept."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from potflow.cells import as_cell
from potflow.files import staged
from potflow.results.study import RunResult


def write_summary(path: Path, results: Sequence[RunResult]) -> None:
    metrics = [key for result in results for own in result.metrics.values() for key in own]
    swept = [key for result in results if result.sweep for key in ("sweep", *result.swept)]
    columns = list(dict.fromkeys(["run", "seed", "part", "dataset", *metrics, *swept]))
    with staged(path) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(map(as_cell, columns))
        for result in results:
            row = {"run": result.name, "seed": result.seed, "dataset": result.dataset}
            row |= {"sweep": result.sweep, **result.swept}
            for part, own in result.metrics.items():
                cells = row | {"part": part, **own}
                writer.writerow(_cell(cells.get(column)) for column in columns)


def _cell(value: Any) -> Any:
    if isinstance(value, bool | list | tuple | dict):
        value = json.dumps(value, ensure_ascii=False)
    return as_cell(value) if isinstance(value, str) else value
