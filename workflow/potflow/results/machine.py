"""The hardware and software that a result came from."""

import platform
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from potflow import __version__

_PACKAGES = ("tensorflow", "keras", "numpy", "pandas", "ase", "vesin")


def describe_hardware(device: str, threads: int) -> dict[str, str | int]:
    return {"cpu": _cpu_name(), "device": device, "threads": threads}


def describe_software() -> dict[str, str]:
    versions = {name: import_module(name).__version__ for name in _PACKAGES}
    return {"potflow": __version__, "python": platform.python_version(), **versions}


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
