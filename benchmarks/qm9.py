"""Takes all of QM9 from its archive to a tested PiNet, and sets each figure beside its target.

    python benchmarks/qm9.py FOLDER_WITH_QM9 EMPTY_WORK_FOLDER

The first folder holds dsgdb9nsd.xyz.tar.bz2 and uncharacterized.txt. Run nothing else meanwhile.
"""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import yaml
from ase.units import Hartree

from measure import POTFLOW, measure, peaks_of
from potflow.config import Training
from potflow.data.batches import Part
from potflow.data.cache import Cache
from potflow.data.dress import fit_dress
from potflow.data.split import read_split
from potflow.files import read_json
from potflow.training.devices import use_devices
from potflow.units import KCAL_PER_MOL
from step import step_rates
from table import Row, folders, show

TRAINING = {"steps": 10_000, "batch_size": 100}
COUNTS = {"read": 133_885, "excluded": 3_054, "structures": 130_831, "atoms": 2_359_210}
# In Hartree, for H, C, N, O and F: least squares on all 130,831 molecules by another program.
DRESS = [-0.60378391, -38.07404961, -54.74920885, -75.22527370, -99.86631203]


def full_job(data: Path, work: Path) -> Iterator[Row]:
    archive = data / "dsgdb9nsd.xyz.tar.bz2"
    dataset = {"source": str(archive), "exclude": str(data / "uncharacterized.txt")}
    run = {"dataset": "qm9", "model": {"name": "pinet"}, "training": TRAINING}
    config = {"datasets": {"qm9": dataset}, "runs": {"qm9": run}}
    (work / "config.yaml").write_text(yaml.safe_dump(config))

    # Once before and once after, as a machine's speed can drift.
    before = measure(["bzip2", "-dc", archive], work)
    caching = measure([*POTFLOW, "run", "config.yaml", "--until", "cache"], work)
    bzip2 = (before.seconds + measure(["bzip2", "-dc", archive], work).seconds) / 2
    ratio = caching.seconds / bzip2
    times = f"{ratio:.1f} × `bzip2 -dc` ({caching.seconds:.1f} s and {bzip2:.1f} s)"
    yield Row("archive to finished cache", times, "at most 4 ×", ratio <= 4)

    rest = measure([*POTFLOW, "run", "config.yaml"], work)
    test = read_json(work / "results/runs/qm9/seed-0/metrics.json")["test"]
    error = test["energy_mae"] / KCAL_PER_MOL
    text = f"{error:.2f} kcal/mol, {caching.seconds + rest.seconds:.0f} s after the start"
    yield Row("test MAE of U0", text, "at most 1.5", error <= 1.5)

    seconds = read_json(work / "results/runs/qm9/seed-0/provenance.json")["seconds"]
    share = seconds["waiting_for_data"] / sum(seconds.values())
    yield Row("training time spent waiting for data", f"{share:.1%}", "under 5%", share < 0.05)

    peaks = peaks_of(work, caching, rest)
    text = ", ".join(f"{stage} {used / 1e9:.2f}" for stage, used in peaks.items())
    yield Row("peak memory of each job, GB", text, "under 2", max(peaks.values()) < 2e9)


def data_and_step(work: Path) -> Iterator[Row]:
    decoded = read_json(work / "results/receipts/decode/qm9/source.json")["outcome"]
    counts = {name: decoded[name] for name in COUNTS}
    text = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    yield Row("counts", text, "as published", counts == COUNTS)

    cache = Cache(work / "results/datasets/qm9/source/cache-4.0")
    dress = fit_dress(cache.catalogue, np.arange(len(cache.catalogue)))
    off = np.abs(np.array(dress.energies) / Hartree - DRESS).max()
    yield Row("dress of all molecules", f"within {off:.0e} Hartree", "within 1e-08", off < 1e-8)

    hardware = read_json(work / "results/runs/qm9/seed-0/provenance.json")["hardware"][0]
    use_devices(Training(devices=1, threads=hardware["threads"]), hardware["threads"])
    train = Part(cache, read_split(work / "results/datasets/qm9/split.csv")["train"])
    compiled, plain = step_rates(train, dress, Training.model_validate(TRAINING))
    text = f"{compiled / plain:.1f} × as fast with XLA ({compiled:.1f} and {plain:.1f} steps/s)"
    yield Row("training step", text, "faster", compiled > plain)


def demo(work: Path) -> Iterator[Row]:
    measure([*POTFLOW, "init", "demo"], work)
    seconds = measure([*POTFLOW, "run", "config.yaml"], work / "demo").seconds
    yield Row("demo, time", f"{seconds:.0f} s", "under 120 s", seconds < 120)
    test = read_json(work / "demo/results/runs/demo/seed-0/metrics.json")["test"]
    share = test["energy_mae"] / test["dress_only_energy_mae"]
    text = f"{test['energy_mae'] / KCAL_PER_MOL:.2f} kcal/mol, {share:.2f} of the dress-only error"
    yield Row("demo, test MAE", text, "under a third", share < 1 / 3)


if __name__ == "__main__":
    data, work = folders(__doc__)
    sys.exit(show(chain(full_job(data, work), demo(work), data_and_step(work))))
