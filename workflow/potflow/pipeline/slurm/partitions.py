"""The most that a partition grants. A job that asks for more is refused, or waits for ever."""

import sys
from functools import cache
from typing import NamedTuple

from potflow.pipeline.slurm.commands import ask

# Sites keep some of a node's memory for its system.
_GRANTED_SHARE = 0.9


class Limits(NamedTuple):
    minutes: int = sys.maxsize
    memory_mb: int = sys.maxsize
    cores: int = sys.maxsize


def limits_of(partitions: str | None) -> Limits:
    return parse_limits(_listing(), partitions)


@cache
def _listing() -> str:
    return ask("sinfo", "--noheader", "--all", "--exact", "--format=%P|%l|%m|%c")


def parse_limits(listing: str, partitions: str | None) -> Limits:
    """What holds in each of the comma-separated `partitions`, or in the default one."""
    found: dict[str, Limits] = {}
    for line in listing.splitlines():
        if len(fields := line.strip().split("|")) != 4:
            continue
        name, time, memory, cores = (field.rstrip("+") for field in fields)
        wanted = name.rstrip("*") in partitions.split(",") if partitions else name.endswith("*")
        if wanted and memory.isdecimal() and cores.isdecimal() and int(cores):
            # A node has 1 MB where SLURM does not manage memory.
            granted = int(_GRANTED_SHARE * int(memory)) or sys.maxsize
            own = Limits(_minutes(time), granted, int(cores))
            found[name] = Limits(*map(max, own, found.get(name, own)))
    return Limits(*map(min, zip(Limits(), *found.values(), strict=True)))


def _minutes(text: str) -> int:
    """From `[days-][hours:]minutes:seconds`."""
    if ":" not in text:
        return sys.maxsize
    days, _, clock = text.rpartition("-")
    *_, hours, minutes, _ = map(int, ["0", *clock.split(":")])
    return max(1, 1440 * int(days or 0) + 60 * hours + minutes)
