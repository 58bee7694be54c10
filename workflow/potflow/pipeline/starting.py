"""How potflow's commands start Snakemake, and how the workflow knows which of them did."""

import os
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

from potflow.bundle_files import SNAKEFILE

_VARIABLE = "POTFLOW_STARTED_BY"


class Starter(StrEnum):
    RUN = "run"
    CONTROLLER = "controller"

    @property
    def variables(self) -> dict[str, str]:
        return {_VARIABLE: self.value}


def started_by() -> Starter | None:
    """None for plain `snakemake`."""
    return next((one for one in Starter if one == os.environ.get(_VARIABLE)), None)


def snakemake_arguments(config: Path, options: Sequence[str]) -> list[str]:
    # The flag comes last, so that a target after it is not taken for one more config file.
    ours = ["--snakefile", str(SNAKEFILE), "--configfile", str(config), "--rerun-incomplete"]
    return [*ours, *options]


def snakemake_command(arguments: Sequence[str]) -> list[str]:
    return [sys.executable, "-P", "-m", "snakemake", *arguments]
