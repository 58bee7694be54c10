"""Writes a source as training would see it."""

from itertools import chain
from pathlib import Path

from potflow.config import Dataset
from potflow.data.api import inputs_of, policy_of
from potflow.data.intake import Intake, paths_of
from potflow.io.extras import Extras, quoted
from potflow.io.writing import check_writable, frame_text, new_file
from potflow.structure import remarks_of


def convert_dataset(dataset: Dataset, out: Path) -> int:
    """Return the number of structures. Isolated atoms are among them, marked as they were."""
    inputs, policy = inputs_of(dataset), policy_of(dataset, "shown")
    check_writable(out, paths_of(inputs))
    intake = Intake(inputs, policy)
    with new_file(out) as stream:
        for structure in chain.from_iterable(intake.tables()):
            remarks = {k: " ".join(str(v).splitlines()) for k, v in remarks_of(structure).items()}
            stream.write(frame_text(structure, Extras({k: quoted(v) for k, v in remarks.items()})))
    policy.exclusions.warn_of_unused()
    return intake.census.counts["structures"]
