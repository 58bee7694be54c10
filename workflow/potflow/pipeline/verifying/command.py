"""The command itself."""

from collections import Counter
from pathlib import Path

import click

from potflow.errors import PotflowError, warn
from potflow.pipeline.messages import own_messages_only

_WORDS = {"ok": "ok", "broken": "BROKEN", "unchecked": "not checked"}


@click.command()
@click.argument("results", type=click.Path(path_type=Path))
def verify(results: Path) -> None:
    """Check that each number in RESULTS follows from its sources, split, config and model.

    It prepares the data again in $TMPDIR, and recomputes the metrics from the saved models.
    """
    from potflow.pipeline.verifying.chain import verify as follow

    counts: Counter[str] = Counter()
    firsts: dict[str, str] = {}
    with own_messages_only(lambda message: message):
        for title, link in follow(results):
            click.echo(f"{title}: {link.name}: {_WORDS[link.state]}: {link.detail}")
            counts[link.state] += 1
            firsts.setdefault(link.state, f"{title}: {link.name}: {link.detail.rstrip('.')}")
        if count := counts["unchecked"]:
            warn(f"{results}: {count} links could not be checked. {firsts['unchecked']}.")
        if counts["broken"]:
            raise PotflowError(
                f"{results}: {counts['broken']} links are broken. {firsts['broken']}. "
                "Restore what changed, or run the workflow again."
            )
