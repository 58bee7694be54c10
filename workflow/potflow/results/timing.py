"""Where a run's time went, and what to change when one activity is out of proportion."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_ACTIVITIES = ("compiling", "waiting_for_data", "computing", "validating")
# The share of the time above which an activity gets advice.
LARGEST_SHARES = {"compiling": 0.3, "waiting_for_data": 0.1, "validating": 0.2, "saving": 0.1}
_SLOW_SWITCHES = ("eager", "check_numerics", "dump", "device_placement", "profile_steps", "prefix")


class Activity(NamedTuple):
    name: str
    seconds: float
    share: float
    advice: str | None


def activities_of(provenance: Mapping[str, Any]) -> list[Activity]:
    seconds = dict.fromkeys(_ACTIVITIES, 0.0) | provenance["seconds"]
    total = sum(seconds.values())
    activities = []
    for name, own in seconds.items():
        share = own / total if total else 0.0
        advice = _advice(name, provenance) if share > LARGEST_SHARES.get(name, 1) else None
        activities.append(Activity(name.replace("_", " "), own, share, advice))
    return activities


def slow_switches(training: Mapping[str, Any]) -> list[str]:
    """Those of the run's `debug` settings that distort its times."""
    return [name for name in _SLOW_SWITCHES if (training.get("debug") or {}).get(name)]


def _advice(activity: str, provenance: Mapping[str, Any]) -> str:
    match activity:
        case "compiling" if resumes := len(provenance.get("resumed_from", ())):
            return (
                f"The run took {resumes + 1} jobs, and each compiled for itself. "
                "Give the job a longer time limit."
            )
        case "compiling":
            return (
                "This is paid once for each shape of batch, so it shrinks beside more `steps`. "
                "For a short trial, `optimizer: adam` and a lower `depth` compile sooner."
            )
        case "waiting_for_data" if not provenance.get("in_memory"):
            return (
                "The batches were read from disk. Set `in_memory: true` and give the job the "
                "memory for it, or work on a faster disk."
            )
        case "waiting_for_data":
            return (
                "The data was in memory, so making batches is the limit. Give the job a core to "
                "spare beyond its `threads`, or use fewer `devices`."
            )
        case "validating":
            return "Make the `validation` part of the dataset's `split` smaller, or raise `steps`."
        case _:
            return "Raise `checkpoint_steps`, or work on a faster disk."
