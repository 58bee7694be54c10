"""What `--sdm apptainer` and `--sdm env-modules` run the jobs in. None of it causes a rerun."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from potflow.config.values import Section, to_list


def _one_word(text: str) -> str:
    # Snakemake puts both into a shell command as they are.
    if not re.fullmatch(r"[\w@%+=:./~][\w@%+=:./~-]*", text):
        raise ValueError(
            f"{text!r} must be one word of letters, digits and @ % + = : . / ~ _ -. "
            "Give several modules as a list, and reach an image through a link with a plain name"
        )
    return text


_Word = Annotated[str, AfterValidator(_one_word)]


class Software(Section):
    image: _Word | None = None
    """The image for `--sdm apptainer`: a path, or an address that Apptainer can pull; unset,
    `potflow.sif`."""
    modules: Annotated[list[_Word], BeforeValidator(to_list)] = []
    """The modules for `--sdm env-modules`, in the order of loading."""
    python: Annotated[str, Field(min_length=1)] = "python3"
    """The Python to start in the image or with the modules, such as `venv/bin/python`."""
