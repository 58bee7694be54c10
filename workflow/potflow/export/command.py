"""The command itself."""

from pathlib import Path

import click

from potflow.errors import PotflowError
from potflow.pipeline.messages import own_messages_only


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=Path)
@click.argument("out", type=Path)
@click.option(
    "--format",
    type=click.Choice(["savedmodel"], case_sensitive=False),
    default="savedmodel",
    show_default=True,
    expose_value=False,
    help="What to write.",
)
def export(models: tuple[Path, ...], out: Path) -> None:
    """Write MODEL to the new folder OUT, for use with TensorFlow alone.

    It gives energy, forces and stress from atomic numbers, positions, cell and pbc. Several
    models, or the folder of a run with several seeds, also give their spread.
    """
    from potflow.data.catalogue import symbols
    from potflow.models.members import members_of, shared_elements

    with own_messages_only(lambda message: message):
        # Saving replaces the folder, which would leave a shell that is in it nowhere.
        if out.exists() and (not out.is_dir() or any(out.iterdir()) or out.samefile(".")):
            raise PotflowError(f"{out}: exists already. Name a new folder, or remove this one.")
        members = members_of(models)
        elements = shared_elements(members)

        # Imported late, so that the refusals above do not wait for TensorFlow.
        from potflow.export.savedmodel import write_savedmodel

        write_savedmodel(members, out)
    committee = f" of {len(members)} models" if len(members) > 1 else ""
    click.echo(f"{out}: SavedModel{committee} for {', '.join(symbols(elements))}")
