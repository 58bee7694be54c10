"""Predictions for the rows of a cache."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import tensorflow as tf

from potflow.data.batches import Batch, Part
from potflow.data.schedules import Packed
from potflow.errors import PotflowError
from potflow.models.feed import BATCH_SPEC, Feed
from potflow.models.potential import Potential, Prediction
from potflow.structure import Floats


class Predictor:
    """Compiles once for each shape, and follows the potential's weights as they change."""

    def __init__(self, potential: Potential, derivatives: bool = False) -> None:
        self._potential = potential
        self.predict = tf.function(
            partial(potential.predict, derivatives=derivatives),
            [BATCH_SPEC],
            jit_compile=True,
            autograph=False,
        )

    def feed(self, part: Part) -> Feed:
        cutoff = self._potential.settings.cutoff
        if part.cache.cutoff < cutoff:
            raise PotflowError(
                f"{part.cache.folder}: holds pairs up to {part.cache.cutoff} Å, but the model "
                f"needs {cutoff} Å. Use a cache with the model's cutoff."
            )
        return Feed(Packed(part), self._potential.dress)

    def batches(self, feed: Feed) -> Iterator[tuple[Batch, Prediction]]:
        """Each batch of the feed with its prediction, both padded, as NumPy arrays."""
        for batch in feed.batches():
            both = (batch, self.predict(batch))
            yield tf.nest.map_structure(lambda t: t if t is None else t.numpy(), both)

    def residual_energies(self, feed: Feed) -> Floats:
        """The energy less the dress, in eV, of each row of the feed's part, in order."""
        real = [predicted.energies[batch.weights > 0] for batch, predicted in self.batches(feed)]
        return np.concatenate([np.empty(0), *real])
