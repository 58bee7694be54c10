"""The hardware and software that a result came from."""

import hashlib
import json
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from potflow import __version__
from potflow.files import sha256_of

_CODE = Path(__file__).resolve().parents[1]
_PACKAGES = ("tensorflow", "keras", "numpy", "pandas", "ase", "vesin")


def describe_hardware(device: str, threads: int) -> dict[str, str | int]:
    return {"cpu": _cpu_name(), "device": device, "threads": threads}


@cache
def describe_software() -> dict[str, Any]:
    """`packages` has every installed one. `commit` is None for a potflow that came from no git."""
    versions = {name: import_module(name).__version__ for name in _PACKAGES}
    installed = {str(found.name).lower(): found.version for found in reversed([*distributions()])}
    return {
        "potflow": __version__,
        "commit": _commit(),
        "code_sha256": _code_digest(),
        "python": platform.python_version(),
        **versions,
        "packages": dict(sorted(installed.items())),
    }


def _code_digest() -> str:
    """The same in a clone and in its wheel, and another after any edit."""
    found = hashlib.sha256()
    for path in sorted(_CODE.rglob("*.py")):
        if (name := path.relative_to(_CODE)).parts[0] != "bundle":
            found.update(f"{name.as_posix()} {sha256_of(path)}\n".encode())
    return found.hexdigest()


def _commit() -> str | None:
    root = _CODE.parents[1]
    # Only a clone of potflow itself: an environment may lie within the user's own repository.
    if _CODE.parent.name == "workflow" and (root / ".git").exists():
        command = ["git", "describe", "--always", "--abbrev=40", "--exclude=*", "--dirty"]
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.check_output(command, cwd=root, text=True, timeout=30).strip()
    # pip records the commit of an install from a git address.
    for installed in distributions(name="potflow", path=[str(_CODE.parent)]):
        with suppress(ValueError, KeyError):
            return str(
                json.loads(installed.read_text("direct_url.json") or "")["vcs_info"]["commit_id"]
            )
    return None


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
