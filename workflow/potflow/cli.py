"""The `potflow` command."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from potflow import __version__
from potflow.bundle_files import write_project
from potflow.config_file import config_text, read_yaml
from potflow.errors import PotflowError
from potflow.export.command import export
from potflow.lammps.command import lammps
from potflow.options import (
    dataset_of,
    in_terms_of_options,
    reading_options,
    selecting_options,
    units_of,
)
from potflow.pipeline.layout import STATE
from potflow.pipeline.messages import own_messages_only, refusals
from potflow.pipeline.sharing import write_shared
from potflow.pipeline.starting import Starter, snakemake_arguments, snakemake_command
from potflow.pipeline.status.command import status
from potflow.pipeline.verifying.command import verify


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
        config = _as_plain_text(config)
    # Replacing this process lets signals reach Snakemake.
    command = snakemake_command(snakemake_arguments(config, options))
    os.execve(command[0], command, os.environ | Starter.RUN.variables)


@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("config", type=click.Path(path_type=Path))
@click.argument("options", nargs=-1, type=click.UNPROCESSED, metavar="[SNAKEMAKE OPTIONS]")
def submit(config: Path, options: tuple[str, ...]) -> None:
    """Hand the workflow on CONFIG to SLURM, so that you can log out.

    It returns once downloads and environments are ready. The profile is profiles/slurm, unless
    the options name another.
    """
    from potflow.pipeline.slurm import submission

    with refusals():
        job = submission.submit(_as_plain_text(config), options)
    if job:
        click.echo(
            f"Submitted as SLURM job {job}. You can log out. "
            f"Follow it in {submission.LOG}, or stop it with `potflow cancel`."
        )


@main.command()
def cancel() -> None:
    """Stop every SLURM job of the working directory. Training saves a checkpoint first."""
    from potflow.pipeline.slurm import submission

    with refusals():
        jobs = submission.cancel()
    if jobs:
        click.echo(f"Cancelled SLURM job {', '.join(jobs)}. Submit or run again to go on.")
    else:
        click.echo(f"{Path.cwd()}: no SLURM job works in this folder.")


def _as_plain_text(config: Path) -> Path:
    """Snakemake reads it too, and takes nothing but plain UTF-8."""
    read_yaml(config)
    if (text := config_text(config)).encode() != config.read_bytes():
        write_shared(config := STATE / "tidied" / config.name, text)
    return config


@main.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Start a project in DIR: a config that runs as it is, its data, and profiles."""
    with refusals():
        write_project(folder)
    click.echo(f"Next: cd {shlex.quote(str(folder))} && potflow run config.yaml")


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "--write-exclude",
    metavar="LIST.txt",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the ids of the suspect structures there, as a list that `exclude` accepts.",
)
@reading_options
@selecting_options
def inspect(sources: tuple[str, ...], write_exclude: Path | None, **given: Any) -> None:
    """Tell what SOURCE holds, how it is read, and what is suspect in it.

    SOURCE is a file, an archive, a folder or a glob.
    """
    from potflow.data.inspection import inspect_dataset

    with own_messages_only(in_terms_of_options):
        text = inspect_dataset(dataset_of(sources, **given), write_exclude)
    click.echo(text)


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("output", metavar="OUT.xyz", type=click.Path(path_type=Path))
@reading_options
@selecting_options
def convert(sources: tuple[str, ...], output: Path, **given: Any) -> None:
    """Write SOURCE as training would see it: extended XYZ in eV and Å.

    The labels are named energy, forces and stress.
    """
    from potflow.data.conversion import convert_dataset

    with own_messages_only(in_terms_of_options):
        count = convert_dataset(dataset_of(sources, **given), output)
    _say_written(output, count)


@main.command()
@click.argument("model", metavar="MODEL...", type=click.Path(path_type=Path))
@click.argument("others", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="OUT.xyz",
    required=True,
    type=click.Path(path_type=Path),
    help="The extended XYZ file to write.",
)
@reading_options
def predict(model: Path, others: tuple[str, ...], output: Path, **given: Any) -> None:
    """Write the frames of SOURCE with MODEL's energy, forces and stress.

    SOURCE is a file, an archive, a folder or a glob. Its own labels, if it has any, are kept as
    REF_energy, REF_forces and REF_stress. The output is in eV and Å.

    Several models, or the folder of a run with several seeds, are a committee: the output has
    their mean, and their spread as energy_std and forces_std.
    """
    from potflow.results.prediction import predict_sources

    with own_messages_only(in_terms_of_options) as terminal:
        models, sources = _models_and_sources(model, others)
        dataset = dataset_of(sources, **given)
        with tqdm(unit=" structures", file=terminal, disable=None, leave=False) as bar:
            count = predict_sources(models, dataset, output, bar.update)
    _say_written(output, count)


def _models_and_sources(first: Path, others: tuple[str, ...]) -> tuple[list[Path], tuple[str, ...]]:
    from potflow.models.members import holds_models

    models = [Path(name) for name in others if holds_models(Path(name))]
    sources = others[len(models) :]
    if not sources:
        raise PotflowError(f"{others[-1]}: is a model, so there is no SOURCE. Add one after it.")
    if late := [name for name in sources if Path(name) in models]:
        raise PotflowError(
            f"{late[0]}: is a model, but follows a source or a folder that holds no whole model. "
            "Give every MODEL first."
        )
    return [first, *models], sources


def _say_written(output: Path, count: int) -> None:
    click.echo(f"{output}: {count:,} structure{'' if count == 1 else 's'}")


@main.command("import-pinn")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("model", type=click.Path(path_type=Path))
@click.option(
    "--unit",
    "units",
    metavar="QUANTITY=UNIT",
    multiple=True,
    help="The unit of energy or length that PiNN predicts in, if not eV and Å.",
)
def import_pinn(folder: Path, model: Path, units: tuple[str, ...]) -> None:
    """Turn the PiNN model in DIR into a potflow model, in the new folder MODEL.

    It takes PiNet, and PiNet2 of rank 3. A PiNN model does not record its unit: for one that
    predicts in Hartree, give `--unit energy=Hartree`.
    """
    from potflow.data.catalogue import symbols
    from potflow.models.pinn.convert import import_pinn as import_model

    with own_messages_only(in_terms_of_options):
        given = units_of(units, ("energy", "length"))
        settings, dress, *_ = import_model(folder, model, given)
    elements = ", ".join(symbols(dress.elements))
    click.echo(
        f"{model}: {settings.name} for {elements}, with energies read as {given.energy or 'eV'}"
    )


@main.command()
def doctor() -> None:
    """Check versions, cores, CUDA, devices and the scheduler, and say how to mend each fault.

    On a cluster, run it inside a job too, as in `srun --gpus 1 potflow doctor`.
    """
    from potflow.doctor.checkup import check_all

    if faults := check_all(click.echo):
        click.echo(f"error: {faults} fault{'' if faults == 1 else 's'}, marked above.", err=True)
        sys.exit(1)
    click.echo("No faults.")


main.add_command(export)
main.add_command(lammps)
main.add_command(status)
main.add_command(verify)
