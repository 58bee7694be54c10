"""How potflow refuses and how it warns."""

import logging


class PotflowError(Exception):
    """A fault that the user can mend. Its message names the file, the cause and the remedy."""


def warn(message: str) -> None:
    """Raise a one-line warning, which a workflow job passes to the terminal and the report."""
    logging.getLogger("potflow").warning(" ".join(message.split()))
