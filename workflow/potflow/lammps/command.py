"""The command itself."""

from collections.abc import Sequence
from functools import partial
from io import UnsupportedOperation
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from potflow.pipeline.messages import own_messages_only

if TYPE_CHECKING:
    from potflow.lammps.forces import Model


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--library",
    metavar="PATH",
    help="LAMMPS' liblammps.so, or its folder, if it is not found or is not the one you want.",
)
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("file", metavar="INPUT", type=click.Path(path_type=Path))
@click.argument("options", nargs=-1, type=click.UNPROCESSED, metavar="[LAMMPS OPTIONS]")
def lammps(library: str | None, model: Path, file: Path, options: tuple[str, ...]) -> None:
    """Run the LAMMPS input INPUT on MODEL, a model's folder or a run's.

    In INPUT, write `pair_style potflow`, and name each type's element as in `pair_coeff * * O H`.
    The options after it go to LAMMPS: -var, -log, -screen, -echo and -nocite.
    """
    from potflow.lammps.flow import read_input
    from potflow.lammps.library import find_library
    from potflow.lammps.limits import check_options
    from potflow.lammps.process import check_one_rank
    from potflow.lammps.simulation import simulate
    from potflow.models.members import members_of

    with own_messages_only(lambda message: message) as terminal:
        check_one_rank()
        check_options(options)
        members = members_of([model])
        read_input(file)
        library = find_library(library)
        simulate(load_model(members), file, library, options, _descriptor(terminal))


def load_model(members: Sequence[Path]) -> "Model":
    # Imported late, so that refusals and other commands do not wait for TensorFlow.
    from potflow.lammps.forces import Model
    from potflow.models.committee import engines_of, verdict_on
    from potflow.models.members import shared_elements
    from potflow.training.devices import prepare_tensorflow

    prepare_tensorflow()
    engines = engines_of(members)
    label, cutoff = partial(verdict_on, engines=engines), max(own.cutoff for own in engines)
    return Model(label, shared_elements(members), cutoff, spread=len(engines) > 1)


def _descriptor(stream: TextIO) -> int | None:
    try:
        return stream.fileno()
    except UnsupportedOperation:
        return None
