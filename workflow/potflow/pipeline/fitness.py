"""Whether an image or a site's modules can run the jobs, found out before any waits in a queue."""

import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from potflow.bundle_files import job_requirements
from potflow.errors import PotflowError
from potflow.pipeline import inventory
from potflow.pipeline.messages import say_warning

OLDEST_PYTHON = (3, 11)

# The names under which sites install other builds of a package.
_BUILDS = {
    **dict.fromkeys(["tensorflow-cpu", "tensorflow-gpu", "tensorflow-rocm"], "tensorflow"),
    **dict.fromkeys(["tensorflow-aarch64", "intel-tensorflow", "tf-nightly"], "tensorflow"),
    "keras-nightly": "keras",
    "tb-nightly": "tensorboard",
}
_LAST_LINES = 8


def inventory_command(python: str) -> str:
    return shlex.join([python, inventory.__file__])


def check_software(command: str, place: str, remedy: str) -> None:
    """`command` runs `inventory_command` in `place`. `remedy` is for when it does not start."""
    done = subprocess.run(
        ["bash", "-c", command],
        # As Snakemake sets it for a job: to a folder that exists.
        env=os.environ | {"TMPDIR": tempfile.gettempdir()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    _, found, listed = done.stdout.rpartition(inventory.MARK)
    if not found:
        lines = [line for line in done.stdout.splitlines() if line.strip()][-_LAST_LINES:]
        said = "".join(f"\n  {line}" for line in lines)
        raise PotflowError(
            f"{place}: Python does not start. {remedy} The attempt ended with:{said}"
        )
    check_versions(place, *json.loads(listed.splitlines()[0]))


def check_versions(place: str, python: str, version: list[int], packages: list[list[str]]) -> None:
    """`packages` holds names and versions, in the order of Python's search."""
    have = {_package(name): number for name, number in reversed(packages)}
    old, absent, new = [], [], []
    for wanted in job_requirements():
        if (number := have.get(_package(wanted.name))) is None:
            absent.append(wanted)
        elif _release(number) < Version(oldest := _oldest(wanted)):
            old.append(f"{wanted.name} is {number}, and potflow needs {oldest} or later")
        elif _release(number) not in wanted.specifier:
            new.append(f"{wanted.name} {number}")
    if tuple(version) < OLDEST_PYTHON:
        old.insert(0, f"Python is {_dotted(version)}, and potflow needs {_dotted(OLDEST_PYTHON)}")
        old[0] += " or later"
        absent = []
    faults = [f"{'; '.join(old)}. Choose newer software, or use `--sdm conda`."] if old else []
    if absent:
        faults.append(
            f"{python} lacks {', '.join(wanted.name for wanted in absent)}. With that Python, run "
            "`python3 -m venv --system-site-packages venv` and "
            f"`{shlex.join(['venv/bin/pip', 'install', *map(str, absent)])}`, "
            "then set `software: {python: venv/bin/python}`."
        )
    if faults:
        raise PotflowError(f"{place}: {' Also, '.join(faults)}")
    if new:
        say_warning(f"{place}: potflow has not been tested with {', '.join(new)}.")


def _package(name: str) -> str:
    return _BUILDS.get(plain := canonicalize_name(name), plain)


def _oldest(wanted: Requirement) -> str:
    return next((bound.version for bound in wanted.specifier if bound.operator == ">="), "0")


def _release(number: str | None) -> Version:
    """Without a site's suffix, as in 2.21.0+nv26.2 or 2.21.0rc1."""
    try:
        return Version(Version(str(number)).base_version)
    except InvalidVersion:
        return Version("0")


def _dotted(version: Iterable[int]) -> str:
    return ".".join(map(str, version))
