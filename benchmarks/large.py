"""Takes ten times QM9 through the workflow, and sets time, memory and step rate beside targets.

    python benchmarks/large.py FOLDER_WITH_QM9 EMPTY_WORK_FOLDER

The data is ten copies of dsgdb9nsd.xyz.tar.bz2, each sorted by size as it was published. The work
folder needs 6 GB. Run nothing else meanwhile.
"""

import os
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import yaml

from measure import POTFLOW, Measured, measure, peaks_of
from potflow.config import Model, Training
from potflow.data.batches import Batch, Part
from potflow.data.cache import Cache
from potflow.data.dress import Dress
from potflow.data.schedules import Shuffled
from potflow.data.split import read_split
from potflow.files import read_json
from potflow.models.feed import Feed
from potflow.training import recipe
from potflow.training.devices import use_devices
from potflow.training.losses import Loss
from potflow.training.step import Step
from table import Row, folders, show

COPIES = 10
BATCH_SIZE = 100
TURNS, STEPS_IN_A_TURN = 7, 60


def project(archive: Path, folder: Path, copies: int) -> Path:
    (folder / "data").mkdir(parents=True)
    for number in range(copies):
        shutil.copy(archive, folder / "data" / f"qm9-{number}.tar.bz2")
    dataset = {"source": "data", "split": {"validation": 5000, "test": 0.1}}
    training = {"steps": 1000, "batch_size": BATCH_SIZE}
    run = {"dataset": "qm9", "model": {"name": "pinet"}, "training": training}
    config = {"datasets": {"qm9": dataset}, "runs": {"qm9": run}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


def prepare(folder: Path) -> Measured:
    return measure([*POTFLOW, "run", "config.yaml", "--until", "cache", "dress"], folder)


def workflow(data: Path, work: Path) -> Iterator[Row]:
    archive = data / "dsgdb9nsd.xyz.tar.bz2"
    # Once before and once after, as a machine's speed can drift.
    before = prepare(project(archive, work / "before", 1))
    large = prepare(project(archive, work / "large", COPIES))
    single = (before.seconds + prepare(project(archive, work / "after", 1)).seconds) / 2
    ratio = large.seconds / single
    count = read_json(work / "large/results/receipts/decode/qm9/source.json")["outcome"]["read"]
    text = f"{ratio:.1f} × QM9's time ({large.seconds:.0f} s and {single:.0f} s)"
    yield Row(f"preparing {count:,} molecules", text, "at most 12 ×", ratio <= 12)

    rest = measure([*POTFLOW, "run", "config.yaml"], work / "large")
    peaks = peaks_of(work / "large", large, rest)
    text = ", ".join(f"{stage} {used / 1e9:.2f}" for stage, used in peaks.items())
    yield Row("peak memory of each job, GB", text, "under 2", max(peaks.values()) < 2e9)


def evict(cache: Cache) -> None:
    """Out of the system's page cache, so that each record really comes from the disk."""
    for shard in cache.folder.glob("*.tfrecord"):
        with shard.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def rate(step: Step, batches: Iterator[Batch]) -> tuple[float, float]:
    """Steps a second over one turn, and the longest wait for a batch in seconds."""
    learning_rate, decay = np.float32(1e-3), np.float32(0.99)
    start = ready = time.perf_counter()
    longest = 0.0
    for batch in islice(batches, STEPS_IN_A_TURN):
        longest = max(longest, time.perf_counter() - ready)
        step.run(batch, learning_rate, decay).numpy()
        ready = time.perf_counter()
    return STEPS_IN_A_TURN / (ready - start), longest


def step_rates(results: Path) -> Iterator[Row]:
    training = Training(batch_size=BATCH_SIZE)
    use_devices(training, os.cpu_count() or 1)
    rows = read_split(results / "split.csv")["train"]
    dress = Dress.from_json(read_json(results / "dress.json"))
    on_disk, in_memory = (Part(Cache(results / "source/cache-4.0"), rows) for _ in range(2))
    in_memory.cache.hold_in_memory(True)
    if not in_memory.cache.in_memory:
        raise SystemExit("this machine cannot hold the cache in memory, to compare with")
    loss = Loss.of(on_disk, training)
    potential = recipe.untrained_potential(
        Model(name="pinet"), dress, loss.output_scale(on_disk, dress), 0
    )
    step = Step(potential, loss, recipe.make_optimizer(training))
    epoch = len(rows) / BATCH_SIZE
    steps = int((TURNS + 2) * epoch)
    disk, memory = (Feed(Shuffled(p, BATCH_SIZE, steps, 0), dress) for p in (on_disk, in_memory))

    def turn(feed: Feed, middle: float) -> tuple[float, float]:
        """The steps around this many epochs, after a turn that lets the feed settle."""
        evict(on_disk.cache)
        batches = feed.batches(int(middle * epoch) - 3 * STEPS_IN_A_TURN // 2)
        rate(step, batches)
        return rate(step, batches)

    ratios, across, waits, rates = [], [], [], []
    for number in range(1, TURNS + 1):
        held, (read, _) = turn(memory, number - 0.5)[0], turn(disk, number - 0.5)
        crossing, wait = turn(disk, number)
        ratios.append(read / held)
        across.append(crossing / read)
        waits.append(wait * read)
        rates.append(read)
    share, kept, wait = map(statistics.median, (ratios, across, waits))
    text = f"{share:.0%} of the rate from memory ({statistics.median(rates):.1f} steps/s)"
    yield Row("training from disk", text, "at least 90%", share >= 0.9)
    text = f"{kept:.0%} of the rate within one; the longest wait is {wait:.1f} of a step"
    yield Row(
        f"the {STEPS_IN_A_TURN} steps across an epoch's end", text, "at least 90%", kept >= 0.9
    )


if __name__ == "__main__":
    data, work = folders(__doc__)
    sys.exit(show(chain(workflow(data, work), step_rates(work / "large/results/datasets/qm9"))))
