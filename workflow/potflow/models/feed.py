"""A schedule's batches as tensors, made ahead of their use by tf.data."""

from collections.abc import Generator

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
    energies=tf.TensorSpec([None], tf.float32),
    weights=tf.TensorSpec([None], tf.float32),
)


class Feed:
    def __init__(self, schedule: Schedule, dress: Dress) -> None:
        self.schedule = schedule
        self._batcher = Batcher(schedule.part.cache, dress)
        self._failure: Exception | None = None

    def batches(self, start: int = 0) -> Generator[Batch, None, None]:
        """Batches from number `start` on. None before it is read."""
        numbers = tf.data.Dataset.range(start, len(self.schedule))
        try:
            yield from numbers.map(self._tensors).prefetch(PREFETCH_BATCHES)
        except tf.errors.OpError:
            # tf.data passes on only the text of an error, inside a traceback.
            if self._failure is not None:
                raise self._failure from None
            raise

    def _arrays(self, number: int) -> Batch:
        try:
            return self._batcher(*self.schedule[int(number)])
        except Exception as error:
            self._failure = self._failure or error
            raise

    @tf.autograph.experimental.do_not_convert
    def _tensors(self, number: tf.Tensor) -> Batch:
        tensors = tf.numpy_function(self._arrays, [number], [spec.dtype for spec in BATCH_SPEC])
        for tensor, spec in zip(tensors, BATCH_SPEC, strict=True):
            tensor.set_shape(spec.shape)
        return Batch(*tensors)
