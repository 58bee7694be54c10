"""SLURM, and what Snakemake needs to send jobs to it."""

import os
import shutil
import subprocess
from collections.abc import Iterator

from potflow.doctor.findings import Finding
from potflow.doctor.versions import installed

_PLUGIN = "snakemake-executor-plugin-slurm"
_PATIENCE = 60  # seconds


def findings() -> Iterator[Finding]:
    job = os.environ.get("SLURM_JOB_ID")
    if job:
        yield Finding("SLURM job", job)
    if not shutil.which("sbatch"):
        yield Finding("SLURM", "no `sbatch` on PATH, so jobs run on this machine")
        return
    yield _asked("SLURM", ["sbatch", "--version"], "Load the cluster's SLURM module.")
    yield _asked(
        "partitions and their GPUs",
        ["sinfo", "--noheader", "--format=%P %G"],
        "Run on a login node, or ask the cluster's staff whether SLURM is up.",
    )
    if version := installed(_PLUGIN):
        yield Finding(_PLUGIN, version)
    elif job:
        yield Finding(_PLUGIN, "not installed, which matters only where jobs are submitted")
    else:
        yield Finding(_PLUGIN, "not installed", f"To submit jobs, run `pip install {_PLUGIN}`.")


def _asked(subject: str, command: list[str], remedy: str) -> Finding:
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        return Finding(subject, f"`{command[0]}` gave no answer in {_PATIENCE} s", remedy)
    except OSError as error:
        return Finding(subject, f"`{command[0]}` cannot be run: {error.strerror}", remedy)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        return Finding(subject, f"`{command[0]}` fails: {cause}", remedy)
    lines = (line.replace("(null)", "").strip() for line in done.stdout.splitlines())
    return Finding(subject, ", ".join(lines))
