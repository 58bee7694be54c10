"""Finds LAMMPS' shared library. Any build will do, whichever Python it was made for."""

import ctypes.util
import os
import shutil
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from potflow.errors import PotflowError

VARIABLE = "POTFLOW_LAMMPS_LIBRARY"

_PROGRAMS = ("lmp", "lmp_serial", "lmp_mpi")
_NAMES = ("liblammps.so*", "liblammps*.dylib", "liblammps_serial.so*", "liblammps_mpi.so*")


def find_library(given: str | None = None) -> str:
    """A path, or a name that the system's loader knows."""
    if given := given or os.environ.get(VARIABLE):
        path = Path(given)
        if found := path if path.is_file() else _first(_near(path)):
            return str(found.absolute())
        if given == ctypes.util.find_library("lammps"):
            return given
        raise PotflowError(
            f"{given}: no LAMMPS library here. Give liblammps.so, or the folder that it is in."
        )
    if library := _first(_usual_folders()) or ctypes.util.find_library("lammps"):
        return str(library)
    raise PotflowError(
        "LAMMPS' shared library, liblammps.so, was not found. Install it with `apt install "
        "liblammps0` or `conda install -c conda-forge lammps`, or build LAMMPS with "
        f"`-D BUILD_SHARED_LIBS=yes`. Name one that is elsewhere with --library or ${VARIABLE}."
    )


def _usual_folders() -> Iterator[Path]:
    """First the LAMMPS that typing `lmp` would start."""
    for program in filter(None, map(shutil.which, _PROGRAMS)):
        folder = Path(program).resolve().parent
        yield from (folder, *_near(folder.parent))
    if spec := find_spec("lammps"):
        yield from map(Path, spec.submodule_search_locations or ())
    for prefix in filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX"))):
        yield from _near(Path(prefix))
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))


def _near(prefix: Path) -> Iterator[Path]:
    return (prefix / name for name in ("", "lib", "lib64"))


def _first(folders: Iterator[Path]) -> Path | None:
    found = (path for folder in folders for name in _NAMES for path in sorted(folder.glob(name)))
    return next((path for path in found if path.is_file()), None)
