"""The cores, memory and time that each job asks for, from the size of its input.

The figures start from QM9 on two cores (docs/benchmarks.md). They need only be near: a job that
runs out of memory or time is submitted again with more, and training goes on where it stopped.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from potflow.config.effort import Amount, batch_size_for, steps_for
from potflow.networks import is_tabled
from potflow.pipeline.layout import Job
from potflow.pipeline.plan import SOURCE, Plan
from potflow.pipeline.receipts import is_current, outcome_of

LONGEST_MINUTES = 1440

_BASE_MB = {"decode": 300, "cache": 260, "train": 1350, "evaluate": 900}
_OTHERS_MB = 150
_BYTES_PER_STRUCTURE = 400
_WORKER_MB = 100
_SPARE = 1.3
# On a node, two Snakemake processes stay beside the job.
_SNAKEMAKE_MB = 400
# For CUDA's libraries. It is a guess, as nothing has run on a GPU.
_CUDA_MB = 4000
# The calculator's figure for PiNet2, scaled to one unit of `_weight`.
_BYTES_PER_PAIR = 3000
_LARGEST_CACHE_HELD = 2e9

# Until they are counted: as in QM9's archive. Large files more often have large frames than many.
_SOURCE_BYTES_PER_STRUCTURE, _MOST_STRUCTURES_GUESSED = 640, 10_000_000
_ATOMS_PER_STRUCTURE, _PAIRS_PER_ATOM = 18, 7

_SOURCE_BYTES_PER_CORE, _ATOMS_PER_CORE, _MOST_CORES = 20e6, 500_000, 8
# About three times what was measured, for slower cores and busy file systems.
_SECONDS_PER_SOURCE_BYTE, _SECONDS_PER_ATOM = 4e-6, 1e-4
_SECONDS_PER_STEP, _SECONDS_PER_PAIR = 0.05, 1e-5
_MINUTES_TO_START = 15


@dataclass(frozen=True)
class Size:
    source_bytes: int
    structures: int
    atoms: int
    pairs: int
    cache_bytes: int


def size_of(plan: Plan, job: Job) -> Size:
    """What earlier jobs counted. Snakemake asks again once they have run."""
    if job.stage in ("train", "evaluate"):
        read = [need.values for need in plan.needs(job) if need.stage == "cache"]
    elif job.stage in ("split", "dress", "subset"):
        read = [(job.values[0], SOURCE)]
    elif job.stage == "report":
        read = [(dataset, name) for dataset, names in plan.collections.items() for name in names]
    else:
        read = [] if job.stage == "download" else [job.values]
    sizes = [vars(_collection_size(plan, values)).values() for values in read]
    return Size(*map(sum, zip([0] * 5, *sizes, strict=True)))


def _collection_size(plan: Plan, values: tuple[str, ...]) -> Size:
    source_bytes = 0
    for file in plan.collections[values[0]][values[1]].files:
        with suppress(OSError):  # not downloaded yet
            source_bytes += Path(file.path).stat().st_size
    structures = min(source_bytes // _SOURCE_BYTES_PER_STRUCTURE, _MOST_STRUCTURES_GUESSED)
    atoms = structures * _ATOMS_PER_STRUCTURE
    if is_current(plan, decode := Job("decode", values[:2])):
        structures, atoms = (outcome_of(decode)[name] for name in ("structures", "atoms"))
    pairs, cache_bytes = atoms * _PAIRS_PER_ATOM, 0
    if len(values) == 3 and is_current(plan, cache := Job("cache", values)):
        pairs, cache_bytes = (outcome_of(cache)[name] for name in ("pairs", "bytes"))
    return Size(source_bytes, structures, atoms, pairs, cache_bytes)


def useful_cores(plan: Plan, job: Job) -> int:
    """For decoding or caching. A small request leaves the queue sooner."""
    size = size_of(plan, job)
    if job.stage == "decode":
        return min(1 + int(size.source_bytes / _SOURCE_BYTES_PER_CORE), _MOST_CORES)
    return min(1 + size.atoms // _ATOMS_PER_CORE, _MOST_CORES)


def memory_mb(plan: Plan, job: Job, threads: int, on_gpu: bool = False) -> int:
    """On each node."""
    size = size_of(plan, job)
    used = _BASE_MB.get(job.stage, _OTHERS_MB) + size.structures * _BYTES_PER_STRUCTURE / 1e6
    if job.stage in ("decode", "cache"):
        used += threads * _WORKER_MB
    if job.stage == "train":
        training = plan.config.runs[job.values[0]].training
        used += _batch_work(plan, job, size) * _BYTES_PER_PAIR / 1e6
        # Unasked, the trainer holds a cache that takes at most half of what is spare.
        if training.in_memory is None and size.cache_bytes <= _LARGEST_CACHE_HELD:
            used += 2 * size.cache_bytes / 1e6
        elif training.in_memory:
            used += size.cache_bytes / 1e6
    return 100 * math.ceil((_SPARE * used + _SNAKEMAKE_MB + on_gpu * _CUDA_MB) / 100)


def minutes(plan: Plan, job: Job, threads: int) -> int:
    size = size_of(plan, job)
    match job.stage:
        case "download":
            return LONGEST_MINUTES
        case "decode":
            seconds = size.source_bytes * _SECONDS_PER_SOURCE_BYTE / threads
        case "train":
            training = plan.config.runs[job.values[0]].training
            if training.minutes:
                seconds = 60 * training.minutes * _SPARE
            else:
                step = _SECONDS_PER_STEP + _batch_work(plan, job, size) * _SECONDS_PER_PAIR
                seconds = step * steps_for(training, _amount(plan, job, size))
        case "evaluate":
            seconds = size.pairs * _weight(plan, job) * _SECONDS_PER_PAIR
        case _:
            seconds = size.atoms * _SECONDS_PER_ATOM / threads
    return min(_MINUTES_TO_START + math.ceil(seconds / 60), LONGEST_MINUTES)


def _batch_work(plan: Plan, job: Job, size: Size) -> float:
    training = plan.config.runs[job.values[0]].training
    batch_size = batch_size_for(training, _amount(plan, job, size))
    share = min(1, batch_size / max(size.structures, 1)) / training.nodes
    return size.pairs * share * _weight(plan, job)


def _weight(plan: Plan, job: Job) -> float:
    """What a pair costs, as a multiple of its cost in the default PiNet on energies alone."""
    model = plan.config.runs[job.values[0]].model
    if is_tabled(model.name):
        width = 2 * model.channels / 16
    else:
        width = max(*model.pi_nodes, *model.ii_nodes) / 16 * (model.rank or 1)
    return model.depth / 4 * width * (3 if _has_derivatives(plan, job) else 1)


def _amount(plan: Plan, job: Job, size: Size) -> Amount:
    """Of all that the run reads, which is a little more than it trains on."""
    return Amount(size.structures, size.atoms, _has_derivatives(plan, job))


def _has_derivatives(plan: Plan, job: Job) -> bool:
    decode = Job("decode", (plan.config.runs[job.values[0]].dataset, SOURCE))
    counts = outcome_of(decode) if is_current(plan, decode) else {}
    return bool(counts.get("with_forces") or counts.get("with_stress"))
