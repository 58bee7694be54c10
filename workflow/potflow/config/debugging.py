"""The switches that show what a run does. None changes what is trained."""

import shlex
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, StrictBool, field_validator, model_validator

from potflow.config.values import Count, Section, to_number


class Debugging(Section):
    eager: StrictBool = False
    """Runs the step as plain Python, for `breakpoint()`, `print` and `.numpy()`. XLA is off."""
    check_numerics: StrictBool = False
    """Stops at the first operation that gives NaN or infinity. XLA is off."""
    device_placement: StrictBool = False
    """Logs the device of each operation."""
    log_level: Annotated[int, BeforeValidator(to_number), Field(ge=0, le=3)] | None = None
    """TensorFlow's messages: 0 for all, 1 from warnings up, 2 from errors up, 3 for fatal ones."""
    dump: StrictBool = False
    """Records the tensors' health for TensorBoard's Debugger V2. XLA is off."""
    profile_steps: Annotated[list[Count], Field(min_length=2, max_length=2)] | None = None
    """The first and the last step to trace, counted from 1."""
    prefix: Annotated[str, Field(min_length=1)] | None = None
    """A command that starts the workflow's training job, such as a profiler."""

    @field_validator("prefix")
    @classmethod
    def _is_a_command(cls, prefix: str | None) -> str | None:
        try:
            words = shlex.split(prefix or "")
        except ValueError as error:
            raise ValueError(f"is no command ({str(error).lower()}). Mend its quotes") from None
        if prefix and not words:
            raise ValueError("is blank. Give a command, or remove it")
        return prefix

    @model_validator(mode="after")
    def _steps_in_order(self) -> Self:
        if self.profile_steps and self.profile_steps[0] > self.profile_steps[1]:
            raise ValueError("`profile_steps` is the first step and the last. Swap them")
        return self
