"""Which Python runs a job: Snakemake's own, or that of an environment, an image or modules."""

import sys
from typing import Any


def python_command(workflow: Any) -> list[str]:
    """The words that start a job's Python."""
    own_environment = workflow.deployment_settings.deployment_method
    return ["python" if own_environment else sys.executable, "-P"]
