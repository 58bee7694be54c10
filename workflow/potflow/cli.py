"""The `potflow` command."""

import os
import shlex
import sys
from pathlib import Path

import click

from potflow import __version__
from potflow.bundle_files import SNAKEFILE, write_project
from potflow.config_file import read_yaml
from potflow.pipeline.messages import refusals


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="potflow")
def main() -> None:
    """From DFT data to a tested neural-network potential."""


@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("config", type=click.Path(path_type=Path))
@click.argument("options", nargs=-1, type=click.UNPROCESSED, metavar="[SNAKEMAKE OPTIONS]")
def run(config: Path, options: tuple[str, ...]) -> None:
    """Run the workflow on CONFIG, in the working directory.

    Options after CONFIG go to Snakemake: `--dry-run` shows what would run, and `--cores 2` uses
    two cores, not all.
    """
    with refusals():
        read_yaml(config)
    # The flag comes last, so that a target after it is not taken for one more config file.
    ours = ["--snakefile", str(SNAKEFILE), "--configfile", str(config), "--rerun-incomplete"]
    # Replacing this process lets signals reach Snakemake.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "snakemake", *ours, *options])


@main.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Start a project in DIR: a config that runs as it is, its data, and profiles."""
    with refusals():
        write_project(folder)
    click.echo(f"Next: cd {shlex.quote(str(folder))} && potflow run config.yaml")
