"""The installed packages, against what potflow needs."""

import platform
from collections.abc import Iterator
from importlib import metadata

from potflow import __version__
from potflow.bundle_files import requirements
from potflow.doctor.findings import Finding

_ALWAYS_SHOWN = ("tensorflow", "keras", "numpy", "ase", "snakemake", "tensorboard")
# One package under the names of its several builds.
_BUILDS = {"tensorflow": ("tensorflow", "tensorflow-cpu")}


def findings() -> Iterator[Finding]:
    yield Finding("potflow", __version__)
    yield Finding("Python", f"{platform.python_version()} on {platform.platform()}")
    for wanted in requirements():
        version = installed(wanted.name)
        if not (version and wanted.specifier.contains(version, prereleases=True)):
            state = f"{version or 'not installed'}, but potflow needs {wanted.specifier}"
            yield Finding(wanted.name, state, f"Run `pip install '{wanted}'`.")
        elif wanted.name in _ALWAYS_SHOWN:
            yield Finding(wanted.name, version)
    absent = "not installed; to see a profile in TensorBoard, `pip install xprof`"
    yield Finding("xprof", installed("xprof") or absent)


def installed(package: str) -> str | None:
    for name in _BUILDS.get(package, [package]):
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None
