"""The image of `--sdm apptainer`, and the options that a job needs in it."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from potflow.bundle_files import DEFINITION, PACKAGE
from potflow.errors import PotflowError
from potflow.io.names import DOWNLOADS
from potflow.networks import own_code
from potflow.pipeline.binds import binds_for, links_in
from potflow.pipeline.layout import STATE
from potflow.pipeline.plan import Plan

_DEFAULT_IMAGE = "potflow.sif"
# Left to the shell that starts the container, as each node and job may have its own.
_TMPDIR = '${TMPDIR:+--bind "$TMPDIR"}'
# The folders that jobs write in, and how far down a link to scratch is looked for.
_WRITTEN = {Path("results"): 3, Path("logs"): 1, Path(DOWNLOADS): 0, STATE: 0}


def find_image(named: str | None) -> str:
    """A path, or an address for Snakemake to pull from."""
    image = named or _DEFAULT_IMAGE
    if "://" in image:
        return image
    if not Path(image := os.path.expanduser(image)).exists():  # noqa: PTH111 (it never raises)
        build = shlex.join(["apptainer", "build", image, str(DEFINITION)])
        raise PotflowError(
            f"{image}: there is no such image. Build it with `{build}`, "
            "or name another in the config, as `software: {image: PATH}`."
        )
    return image


def options(given: str, plan: Plan, gpu: bool) -> str:
    """`given` and what it lacks, as text for a shell. On a node, `given` has the login node's."""
    binds = binds_for(_paths(plan), Path.cwd())
    wanted = [*["--nv"] * gpu, *(f"--bind {shlex.quote(str(bind))}" for bind in binds), _TMPDIR]
    return " ".join([given, *(o for o in wanted if f" {o} " not in f" {given} ")]).strip()


def _paths(plan: Plan) -> Iterator[Path]:
    yield PACKAGE
    for folder, depth in _WRITTEN.items():
        yield folder
        yield from links_in(folder, depth)
    for collections in plan.collections.values():
        for collection in collections.values():
            files = collection.files + collection.exclusions
            yield from (Path(file.path) for file in files if not file.download)
    yield from filter(None, (own_code(run.model.name) for run in plan.config.runs.values()))
    starts = (run.start_from for run in plan.config.runs.values())
    yield from (start.folder for start in starts if start and start.model)
    # Only a venv, as a path like /usr/bin/python3 means the image's own.
    python = Path(plan.config.software.python).expanduser()
    if len(python.parts) > 2 and (python.parents[1] / "pyvenv.cfg").exists():
        yield python.parents[1]
