"""NVIDIA's driver and libraries, looked at without TensorFlow, which does not say what it lacks."""

import ctypes
import os
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

# TensorFlow 2.21 passes over every GPU unless it can load all of these.
LIBRARIES = (
    "libcudart.so.12",
    "libcublas.so.12",
    "libcublasLt.so.12",
    "libcufft.so.11",
    "libcusolver.so.11",
    "libcusparse.so.12",
    "libcudnn.so.9",
)
OLDEST_DRIVER = 12  # as the CUDA version that it supports

INSTALL = "Install the CUDA libraries with `pip install 'tensorflow[and-cuda]==2.21.*'`"

_DRIVER = "libcuda.so.1"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


class Driver(NamedTuple):
    """`cuda` is the newest version that it supports. `error` is why it does not start."""

    cuda: tuple[int, int]
    gpus: int
    error: str | None


def driver() -> Driver | None:
    """None if it is not installed. This starts the driver, but takes no GPU memory."""
    try:
        library = ctypes.CDLL(_DRIVER)
    except OSError:
        return None
    version, gpus, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_char_p()
    library.cuDriverGetVersion(ctypes.byref(version))
    status = library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(gpus))
    error = None
    if status not in (0, _NO_DEVICE):
        library.cuGetErrorName(status, ctypes.byref(name))
        error = name.value.decode() if name.value else f"error {status}"
    return Driver((version.value // 1000, version.value % 1000 // 10), gpus.value, error)


def load_libraries() -> list[str]:
    """Load each from LD_LIBRARY_PATH, pip's packages or the system. Returns those that fail.

    TensorFlow then finds them by name. It searches in this order too, but the search path of
    libtensorflow_framework leaves out pip's folder for cuSOLVER.
    """
    return [name for name in LIBRARIES if not any(map(_loads, [*_copies_of(name), name]))]


def library_fault() -> str | None:
    missing = load_libraries()
    return f"{', '.join(missing)} cannot be loaded. {INSTALL}" if missing else None


def driver_fault(wanted: int) -> str | None:
    """What keeps the driver from giving TensorFlow `wanted` GPUs, and its remedy."""
    visible, found = os.environ.get("CUDA_VISIBLE_DEVICES"), driver()
    if found is None:
        return (
            f"NVIDIA's driver ({_DRIVER}) is not installed here. Run on a machine where "
            "`nvidia-smi` works, and start a container with `--nv` or `--gpus all`"
        )
    if found.error:
        return (
            f"NVIDIA's driver does not start ({found.error}). Check `nvidia-smi`; after an update "
            "of the driver, restart the machine"
        )
    if found.gpus < wanted:
        seen = f"NVIDIA's driver shows {found.gpus or 'no'} GPU{'s' * (found.gpus > 1)}"
        if visible is not None:
            return f"{seen} with CUDA_VISIBLE_DEVICES={visible!r}. Set that from `nvidia-smi -L`"
        return f"{seen}. Check `nvidia-smi -L`, and under SLURM ask for GPUs with `--gpus`"
    if found.cuda[0] < OLDEST_DRIVER:
        return (
            f"NVIDIA's driver supports CUDA {found.cuda[0]}.{found.cuda[1]}, and TensorFlow needs "
            f"{OLDEST_DRIVER}. Have the driver updated"
        )
    return None


def _copies_of(name: str) -> list[str]:
    folders = [Path(f) for f in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if f]
    if spec := find_spec("nvidia"):
        for package in spec.submodule_search_locations or ():
            folders += sorted(Path(package).glob("*/lib"))
    return [str(folder / name) for folder in folders]


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
