"""Which GPUs a run gets, or why it cannot have them."""

from functools import cache
from typing import Any

import tensorflow as tf

from potflow.allocation import given_gpus
from potflow.errors import PotflowError, warn
from potflow.training import cuda


def usable_gpus() -> list[Any]:
    """TensorFlow's physical GPUs. It looks for them only once in a process."""
    if (driver := cuda.driver()) and driver.gpus:
        cuda.load_libraries()
    return list(tf.config.list_physical_devices("GPU"))


def choose_gpus(device: str, count: int | None) -> list[Any]:
    """The first `count`, or all. An empty list is the CPU, which no GPU job gets by accident."""
    if device == "cpu":
        return []
    gpus, given = usable_gpus(), given_gpus()
    if given and len(gpus) < min(given.number, count or given.number):
        instead = f"devices: {len(gpus)}" if gpus else "device: cpu"
        raise PotflowError(
            f"the job was given {_counted(given.number)} ({given.by}), but TensorFlow can use "
            f"{len(gpus) or 'none'}: {why_not(given.number)}; or set `{instead}`."
        )
    if device == "gpu" and not gpus:
        raise PotflowError(
            f"`device: gpu`, but TensorFlow finds no GPU: {why_not(1)}; or set `device: auto`."
        )
    if count and 0 < len(gpus) < count:
        raise PotflowError(
            f"`devices: {count}`, but the job has {_counted(len(gpus))}. "
            "Ask for more, or lower `devices`."
        )
    if not gpus and (driver := cuda.driver()) and (driver.gpus or driver.error):
        warn(f"the CPU is used, not this machine's GPU: {why_not(1)}; or set `device: cpu`.")
    return gpus[:count]


@cache
def gpus_for_prediction() -> list[Any]:
    """Prediction has no `device` to set, so it goes on without a GPU, and says so once."""
    gpus, given = usable_gpus(), given_gpus()
    if given and not gpus:
        warn(f"the CPU predicts, though the job was given a GPU ({given.by}): {why_not(1)}.")
    return gpus


def why_not(wanted: int) -> str:
    """Why TensorFlow has fewer GPUs than `wanted`, and the remedy."""
    if not tf.test.is_built_with_cuda():
        return f"this TensorFlow is built without CUDA. {cuda.INSTALL}, on Linux"
    fault = cuda.driver_fault(wanted) or cuda.library_fault()
    return fault or (
        "the driver and the CUDA libraries load, so the GPU may be too old for it, or it looked "
        "before they were loaded. Run `TF_CPP_MIN_LOG_LEVEL=0 potflow doctor` for its own account"
    )


def name_of(gpu: Any) -> str:
    return str(tf.config.experimental.get_device_details(gpu).get("device_name", "GPU"))


def _counted(gpus: int) -> str:
    return f"{gpus} GPU{'' if gpus == 1 else 's'}"
