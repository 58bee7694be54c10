"""A Keras optimizer that the user made."""

import json
from collections.abc import Callable
from typing import Any

import keras

from potflow.errors import PotflowError


class OwnOptimizer:
    """Each device updates with a copy. The original only gives the rate, so a task can set that.

    Making an optimizer starts TensorFlow, after which devices and workers can no longer be set up.
    So `given` may be a function that makes it, which is first called by `prepare`.
    """

    def __init__(self, given: keras.optimizers.Optimizer | Callable[[], Any]) -> None:
        self._given = given

    def prepare(self) -> None:
        given = self._given
        original = given if isinstance(given, keras.optimizers.Optimizer) else given()
        if not isinstance(original, keras.optimizers.Optimizer):
            raise PotflowError(
                f"Trainer: `optimizer` gives a {type(original).__name__}. Return a Keras optimizer."
            )
        if isinstance(original, keras.optimizers.LossScaleOptimizer) or original.loss_scale_factor:
            raise PotflowError(
                "Trainer: `optimizer` scales the loss, which `precision='mixed_float16'` does by "
                "itself. Give a plain optimizer."
            )
        self._original, self.name = original, type(original).__name__
        try:
            self._config = original.get_config()
            self.copy()
        except (NotImplementedError, TypeError, ValueError) as error:
            raise PotflowError(
                f"Trainer: the optimizer cannot be copied to the devices: {str(error).strip()} "
                "Give it, and its schedule, a `get_config` method."
            ) from None

    def copy(self) -> keras.optimizers.Optimizer:
        copy = type(self._original).from_config(self._config | {"learning_rate": 0.0})
        # Keras leaves these two out of the config.
        if getattr(self._original, "_exclude_from_weight_decay", None):
            raise PotflowError(
                "Trainer: `optimizer` excludes variables from weight decay, but each device has "
                "variables of its own. Exclude them by `var_names`."
            )
        if names := getattr(self._original, "_exclude_from_weight_decay_pattern", None):
            copy.exclude_from_weight_decay(var_names=[names.pattern])
        return copy

    def identity(self) -> dict[str, Any]:
        """As it was made, whatever a task has set since."""
        config = json.loads(json.dumps(self._config, default=_plain))
        config.pop("name", None)  # Keras numbers them
        rate = config.pop("learning_rate", None)
        if isinstance(rate, dict):
            # A function is stored as its code, which holds the path of its file.
            rate = "a function" if rate["class_name"] == "__lambda__" else rate["config"]
        return {
            "optimizer": f"Keras' {self.name}",
            "learning_rate": rate,
            "optimizer settings": config,
        }

    def rate(self, step: int) -> float:
        """For the update that follows `step` finished ones."""
        # The first variable counts the calls, and a schedule reads it.
        self._original.variables[0].assign(step)
        return float(self._original.learning_rate)

    def plain_rate(self) -> Any:
        """The variable that holds the rate, or None if a schedule gives it."""
        rate = self._original.learning_rate
        return rate if isinstance(rate, keras.Variable) else None


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__
