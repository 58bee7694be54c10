"""What a job is submitted with: the rule's and the profile's resources, made to fit together."""

from collections.abc import Callable, Mapping
from typing import Any

from potflow.config import Training
from potflow.pipeline.slurm.attempts import Attempt
from potflow.pipeline.slurm.partitions import Limits

_FOR_GPUS = ("gpu", "gpu_model", "gpu_partition", "cpus_per_gpu")
_FOR_TASKS = ("mpi", "tasks", "tasks_per_node", "tasks_per_gpu")
_WARNING_SECONDS = 120


def request(
    given: Mapping[str, Any],
    stage: str,
    training: Training | None,
    attempt: Attempt,
    limits_of: Callable[[str | None], Limits],
) -> dict[str, Any]:
    """Takes and returns Snakemake's resources, in which `_cores` are the threads.

    `training` is that of the job's run, if it has one. `gpu` counts those of one node.
    """
    # The first two only repeat `mem_mb`.
    dropped = ("mem", "mem_mib", *_FOR_TASKS)
    asked = {name: value for name, value in given.items() if name not in dropped}
    if training and stage == "train" and not training.trains:
        training = None  # it only copies a model
    asked["nodes"] = training.nodes if training and stage == "train" else 1
    _place_gpus(asked, stage, training)
    if asked["nodes"] > 1:
        # Left alone, the plugin would start a task for each GPU.
        asked |= {"mpi": "srun", "tasks": asked["nodes"], "tasks_per_gpu": 0}
    partitions = asked.get("slurm_partition")
    limits = limits_of(str(partitions) if partitions else None)
    asked["_cores"] = min(asked["_cores"], limits.cores)
    for name, factor, most in (
        ("mem_mb", attempt.memory_factor, limits.memory_mb),
        ("mem_mb_per_cpu", attempt.memory_factor, limits.memory_mb // asked["_cores"]),
        ("runtime", attempt.time_factor, limits.minutes),
    ):
        if asked.get(name):
            asked[name] = min(asked[name] * factor, most)
    if stage == "train" and asked.get("runtime"):
        # Other signals kill the Snakemake on the node. One in the profile overrules this.
        warning = f"--signal=URG@{min(_WARNING_SECONDS, 6 * asked['runtime'])}"
        asked["slurm_extra"] = f"{warning} {asked.get('slurm_extra', '')}".strip()
    return asked


def _place_gpus(asked: dict[str, Any], stage: str, training: Training | None) -> None:
    gpu, model, partition, cpus = (asked.pop(name, None) for name in _FOR_GPUS)
    by_gres = str(asked.get("gres", "")).startswith("gpu")
    if not training or training.device == "cpu" or not (gpu or by_gres):
        if by_gres:
            del asked["gres"]
        return
    if partition:
        asked["slurm_partition"] = partition
    if cpus:
        asked["cpus_per_gpu"] = cpus
    if by_gres:
        return
    count = (stage == "train" and training.devices) or gpu
    if asked["nodes"] > 1:
        # The plugin's `--gpus` counts over all nodes, and may share them out unevenly.
        asked["gres"] = ":".join(str(word) for word in ("gpu", model, count) if word)
    else:
        asked |= {"gpu": count} | ({"gpu_model": str(model)} if model else {})
