"""The `potflow` command."""

import os
import shlex
import sys
from pathlib import Path

import click
from tqdm import tqdm

from potflow import __version__
from potflow.bundle_files import SNAKEFILE, write_project
from potflow.config_file import read_yaml
from potflow.options import in_terms_of_options, keys_of, units_of
from potflow.pipeline.messages import own_messages_only, refusals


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


@main.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="OUT.xyz",
    required=True,
    type=click.Path(path_type=Path),
    help="The extended XYZ file to write.",
)
@click.option(
    "--key",
    "keys",
    metavar="LABEL=NAME",
    multiple=True,
    help="The source's name for its energy, forces, stress or virial.",
)
@click.option(
    "--unit",
    "units",
    metavar="QUANTITY=UNIT",
    multiple=True,
    help="The source's unit of energy, length, forces or stress, if not eV and Å.",
)
def predict(
    model: Path,
    sources: tuple[str, ...],
    output: Path,
    keys: tuple[str, ...],
    units: tuple[str, ...],
) -> None:
    """Write the frames of SOURCE with MODEL's energy, forces and stress.

    SOURCE is a file, an archive, a folder or a glob. Its own labels, if it has any, are kept as
    REF_energy, REF_forces and REF_stress. The output is in eV and Å.
    """
    from potflow.io.labels import Labels
    from potflow.results.prediction import predict_sources

    with own_messages_only(in_terms_of_options) as terminal:
        labels = Labels.of(keys_of(keys), units_of(units))
        with tqdm(unit=" structures", file=terminal, disable=None, leave=False) as bar:
            count = predict_sources(model, sources, labels, output, bar.update)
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
    from potflow.models.pinn import convert

    with own_messages_only(in_terms_of_options):
        given = units_of(units, ("energy", "length"))
        settings, dress, *_ = convert.import_pinn(folder, model, given)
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
