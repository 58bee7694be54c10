"""A schedule's batches as tensors, made ahead of their use by tf.data."""

from collections.abc import Generator

import numpy as np
import tensorflow as tf

from potflow.data.batches import Batch, Batcher
from potflow.data.dress import Dress
from potflow.data.schedules import Schedule

PREFETCH_BATCHES = 4

# No fixed lengths: TensorFlow then traces a function once, and XLA compiles it for each shape.
BATCH_SPEC = Batch(
    species=tf.TensorSpec([None], tf.int32),
    owners=tf.TensorSpec([None], tf.int32),
    first=tf.TensorSpec([None], tf.int32),
    second=tf.TensorSpec([None], tf.int32),
    vectors=tf.TensorSpec([None, 3], tf.float32),
    weights=tf.TensorSpec([None], tf.float32),
    energies=tf.TensorSpec([None], tf.float32),
    forces=tf.TensorSpec([None, 3], tf.float32),
    virials=tf.TensorSpec([None, 6], tf.float32),
)
_EMPTY = Batch(*(np.empty((0, *s.shape[1:]), s.dtype.as_numpy_dtype) for s in BATCH_SPEC))


class Feed:
    def __init__(self, schedule: Schedule, dress: Dress) -> None:
        self.schedule = schedule
        self._batcher = Batcher(schedule.part.cache, dress, schedule.part.weights)
        self._failures: dict[int, Exception] = {}

    def batches(self, start: int = 0) -> Generator[Batch, None, None]:
        """Batches from number `start` on. None before it is read."""
        numbers = tf.data.Dataset.range(start, len(self.schedule))
        batches = numbers.map(self._tensors).prefetch(PREFETCH_BATCHES)
        for number, batch in enumerate(batches, start):
            if number in self._failures:
                raise self._failures.pop(number)
            yield batch

    def _arrays(self, number: int) -> Batch:
        try:
            return self._batcher(*self.schedule[int(number)])
        except Exception as error:
            # Raised here, TensorFlow would print its traceback, and pass on only its text.
            self._failures[int(number)] = error
            return _EMPTY

    @tf.autograph.experimental.do_not_convert
    def _tensors(self, number: tf.Tensor) -> Batch:
        tensors = tf.numpy_function(self._arrays, [number], [spec.dtype for spec in BATCH_SPEC])
        for tensor, spec in zip(tensors, BATCH_SPEC, strict=True):
            tensor.set_shape(spec.shape)
        return Batch(*tensors)
