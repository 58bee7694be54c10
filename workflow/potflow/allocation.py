"""The memory that this job was given, which on a cluster is far less than the node has."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def spare_memory() -> int:
    """The bytes that this process can still take, under the lowest limit that holds for it."""
    used = psutil.Process().memory_info().rss
    limits = [*_cgroup_limits(), *_slurm_limits()]
    return max(0, min([psutil.virtual_memory().available, *(limit - used for limit in limits)]))


def _cgroup_limits() -> Iterator[int]:
    """Of this process's group and each one above it, in cgroups of version 1 or 2."""
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        root = _CGROUPS / "memory" if controllers else _CGROUPS
        names = ["memory.limit_in_bytes"] if controllers else ["memory.max", "memory.high"]
        own = Path(group.lstrip("/"))
        for file in (root / folder / name for folder in (own, *own.parents) for name in names):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int(file.read_text())


def _slurm_limits() -> Iterator[int]:
    """Not every cluster enforces these through cgroups. 0 stands for the whole node."""

    def number(name: str) -> int:
        value = os.environ.get(name, "")
        return int(value) if value.isdecimal() else 0

    cpus = number("SLURM_CPUS_PER_TASK") or number("SLURM_CPUS_ON_NODE") or 1
    for megabytes in number("SLURM_MEM_PER_NODE"), number("SLURM_MEM_PER_CPU") * cpus:
        if megabytes:
            yield megabytes << 20
