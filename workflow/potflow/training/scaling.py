"""Loss scaling, without which small gradients vanish in float16."""

from collections.abc import Callable

import tensorflow as tf

FIRST_SCALE = 2.0**15
STEPS_BEFORE_DOUBLING = 2000
_LARGEST_SCALE = 2.0**24


class LossScale:
    """A gradient that overflows halves the scale, and its update is skipped."""

    def __init__(self) -> None:
        # Floats all, as TensorFlow keeps an int32 off the GPU.
        self.scale, self._streak, self.skipped = (
            tf.Variable(value, trainable=False) for value in (FIRST_SCALE, 0.0, 0.0)
        )

    @property
    def variables(self) -> dict[str, tf.Variable]:
        return {"scale": self.scale, "streak": self._streak, "skipped": self.skipped}

    def guard(self, norm: tf.Tensor, update: Callable[[], None]) -> tf.Tensor:
        """Update if the gradient's `norm` is finite. Returns it, or 0 if the scale is to blame."""
        finite = tf.math.is_finite(norm)
        excused = ~finite & (self.scale > 1)
        tf.cond(finite, update, lambda: None)
        streak = tf.where(finite, self._streak + 1, 0.0)
        due = streak >= STEPS_BEFORE_DOUBLING
        factor = tf.where(finite, tf.where(due, 2.0, 1.0), 0.5)
        self.scale.assign(tf.clip_by_value(factor * self.scale, 1.0, _LARGEST_SCALE))
        self._streak.assign(tf.where(due, 0.0, streak))
        self.skipped.assign_add(tf.cast(~finite, tf.float32))
        return tf.where(excused, 0.0, norm)
