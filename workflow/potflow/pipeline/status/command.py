"""The command itself."""

from pathlib import Path

import click

from potflow.errors import PotflowError, warn
from potflow.pipeline.messages import own_messages_only


@click.command()
@click.argument("config", required=False, type=click.Path(path_type=Path))
def status(config: Path | None) -> None:
    """Show each run and seed: how far it is, its error once done, or why it failed.

    Without CONFIG, of the workflow that was last started in the working directory. It changes
    nothing, so it is safe while jobs run, here or on a cluster.
    """
    from potflow.pipeline.status.runs import Survey
    from potflow.pipeline.status.scene import Scene
    from potflow.pipeline.status.table import lines

    with own_messages_only(lambda message: message):
        scene = Scene()
        if config:
            from potflow.pipeline.layers import checked_config
            from potflow.pipeline.planning import make_plan

            plan = make_plan(checked_config([config], {}), saving=False)
        elif scene.plan:
            plan = scene.plan
        else:
            cause = "the last start's record cannot be read"
            raise PotflowError(
                f"{Path.cwd()}: {cause if scene.start else 'no workflow has been started here'}. "
                "Change to the project's folder, or give its config: `potflow status CONFIG`."
            )
        text = "\n".join(lines(Survey(plan, scene), config))
        if scene.queue.is_silent:
            warn("`squeue` gave no answer, so a job shown as queued may have left the queue.")
    click.echo(text)
