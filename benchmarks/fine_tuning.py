"""Leaves one kind of silicon structure out of a first training, then fine-tunes on 20 of them.

    python benchmarks/fine_tuning.py FOLDER_WITH_SILICON EMPTY_WORK_FOLDER

The folder holds train.xyz and test.xyz, as in config/silicon.yaml.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import ase.io
import yaml

from measure import POTFLOW, measure
from potflow.files import read_json
from table import Row, folders, show

LEFT_OUT = "Vacancy"
MODEL = {"name": "pinet2", "rank": 5, "depth": 2, "pi_nodes": [8]}
RUNS = {
    "first": {"dataset": "rest", "model": MODEL, "training": {"steps": 4000, "batch_size": 1}},
    "untuned": {"dataset": "new", "start_from": "first", "training": {"steps": 0}},
    "alone": {"dataset": "new", "model": MODEL, "training": {"steps": 4000, "batch_size": 1}},
    "tuned": {
        "dataset": "new",
        "start_from": "first",
        "training": {"steps": 1000, "batch_size": 1},
    },
}
DATASETS = {
    "rest": {"source": "rest-train.xyz", "test_sets": {"test": "rest-test.xyz"}},
    "new": {
        "source": "new-train.xyz",
        "split": {"train": 20, "validation": 10},
        "test_sets": {"test": "new-test.xyz", "others": "rest-test.xyz"},
    },
}


def prepare(data: Path, work: Path) -> None:
    for part in "train", "test":
        frames = list(ase.io.iread(data / f"{part}.xyz"))
        for name, wanted in ("new", True), ("rest", False):
            own = [atoms for atoms in frames if (atoms.info["config_type"] == LEFT_OUT) == wanted]
            ase.io.write(work / f"{name}-{part}.xyz", own)
    (work / "config.yaml").write_text(yaml.safe_dump({"datasets": DATASETS, "runs": RUNS}))


def compared(work: Path) -> Iterator[Row]:
    names = "untuned", "alone", "tuned"
    metrics = [read_json(work / f"results/runs/{name}/seed-0/metrics.json") for name in names]
    for part, kinds in ("test", LEFT_OUT), ("others", "the other kinds"):
        for key, unit in ("energy_per_atom_mae", "meV/atom"), ("forces_mae", "meV/Å"):
            errors = [1000 * own[part][key] for own in metrics]
            text = ", ".join(f"{n} {error:.1f}" for n, error in zip(names, errors, strict=True))
            target = "tuned lowest" if part == "test" else "none"
            yield Row(
                f"{kinds}, {unit}", text, target, part != "test" or errors[2] < min(errors[:2])
            )


if __name__ == "__main__":
    data, work = folders(__doc__)
    prepare(data, work)
    measure([*POTFLOW, "run", "config.yaml"], work)
    sys.exit(show(compared(work)))
