"""The config as Snakemake's options give it: files and overrides, one over the other."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from snakemake.utils import update_config

from potflow.bundle_files import demo_config
from potflow.config import Config
from potflow.config_file import check_config, read_yaml


def checked_config(paths: Sequence[Path], overrides: Mapping[str, Any]) -> Config:
    """Read again, as Snakemake's reader lets a repeated key pass, and takes 010 for 8."""
    files = [Path(os.path.relpath(path)) for path in paths]
    layers: list[Mapping[str, Any]] = [*map(read_yaml, files)]
    if overrides:
        layers.append(overrides)
    given: dict[str, Any] = {}
    for layer in layers or [demo_config()]:
        update_config(given, layer)
    return check_config(given, " and ".join(map(str, files)) or "the config")
