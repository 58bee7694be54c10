"""The memory, cores and GPUs that this job was given: on a cluster, far less than the node has."""

import ctypes
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_GPU_ID = re.compile(r"\s*(\d+|GPU-\S+|MIG-\S+)\s*")


def spare_memory() -> int:
    """The bytes that this process can still take, under the lowest limit that holds for it."""
    used = psutil.Process().memory_info().rss
    limits = [*_cgroup_limits(), *_slurm_limits()]
    return max(0, min([psutil.virtual_memory().available, *(limit - used for limit in limits)]))


def release_freed_memory() -> None:
    """glibc keeps what each thread has freed for that thread. After XLA, it is hundreds of MB."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def cores() -> int:
    """The cores that this process can keep busy, under the lowest limit that holds for it."""
    return min(core_limits().values())


def core_limits() -> dict[str, int]:
    """Each limit on the cores, by what sets it."""
    limits = {"the machine": os.cpu_count() or 1, "CPU affinity": schedulable_cores()}
    if quotas := list(_cgroup_quotas()):
        limits["the cgroup's quota"] = math.ceil(min(quotas))
    if cpus := _slurm_cpus():
        limits["SLURM"] = cpus
    return limits


def schedulable_cores() -> int:
    """Those that it may run on at all. Left to itself, TensorFlow starts a thread for each."""
    # macOS has no affinity.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class GivenGpus(NamedTuple):
    """`by` is the variable that gives them, with its value."""

    number: int
    by: str


def given_gpus() -> GivenGpus | None:
    """The GPUs that the environment sets aside for this process, if it does."""
    # Narrowest first: a process sees some of its step's GPUs, and a step some of its job's.
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS"):
        value = os.environ.get(name, "")
        # As CUDA does, stop at an entry that is no GPU's index or UUID, such as -1 or NoDevFiles.
        listed = takewhile(_GPU_ID.fullmatch, value.split(","))
        if number := _number(name) if name == "SLURM_GPUS_ON_NODE" else len(list(listed)):
            return GivenGpus(number, f"{name}={value}")
    return None


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Of this process's group and each one above it, in cgroups of version 1 or 2."""
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS / controller if controllers else _CGROUPS
            own = Path(group.lstrip("/"))
            yield from (root / folder for folder in (own, *own.parents))


def _cgroup_limits() -> Iterator[int]:
    for folder in _cgroup_folders("memory"):
        for name in ("memory.limit_in_bytes", "memory.max", "memory.high"):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((folder / name).read_text())


def _cgroup_quotas() -> Iterator[float]:
    for folder in _cgroup_folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if int(quota) > 0:
                    yield int(quota) / int(period)


def _slurm_limits() -> Iterator[int]:
    """Not every cluster enforces these through cgroups. 0 stands for the whole node."""
    cpus = _slurm_cpus() or 1
    for megabytes in _number("SLURM_MEM_PER_NODE"), _number("SLURM_MEM_PER_CPU") * cpus:
        if megabytes:
            yield megabytes << 20


def _slurm_cpus() -> int:
    return _number("SLURM_CPUS_PER_TASK") or _number("SLURM_CPUS_ON_NODE")


def _number(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0
