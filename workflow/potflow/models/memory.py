"""Turns running out of memory into a refusal that names what to lower."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from potflow.errors import PotflowError

IN_TRAINING = (
    "Lower `batch_size` (from Python, `batch_per_device` or `batch_cache`), or share each batch "
    "among more `devices`"
)
# These batches hold few atoms, or one structure alone, so no setting makes them smaller.
IN_PREDICTION = "Use smaller structures, a model with a shorter `cutoff`, or more memory"


@contextmanager
def enough_memory(where: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, tf.errors.OpError) as error:
        if not _is_out_of_memory(error):
            raise
        kind = "GPU memory" if "GPU" in str(error) else "memory"
        raise PotflowError(f"{where}: out of {kind}. {remedy}.") from error


def _is_out_of_memory(error: Exception) -> bool:
    text = str(error).lower()
    if isinstance(error, tf.errors.ResourceExhaustedError):
        # TensorFlow's file writers raise this one for a full disk too.
        return not any(cause in text for cause in ("no space left", "quota", "too many open"))
    # XLA and CUDA's libraries report theirs as internal errors.
    signs = ("out of memory", "out_of_memory", "alloc_failed")
    return isinstance(error, MemoryError) or any(sign in text for sign in signs)
