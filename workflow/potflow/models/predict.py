"""Predictions for the rows of a cache."""

import numpy as np
import tensorflow as tf

from potflow.data.batches import Part
from potflow.data.schedules import Packed
from potflow.errors import PotflowError
from potflow.models.feed import BATCH_SPEC, Feed
from potflow.models.potential import Potential
from potflow.structure import Floats


class Predictor:
    """Compiles once, and follows the potential's weights as they change."""

    def __init__(self, potential: Potential) -> None:
        self._potential = potential
        self._energies = tf.function(
            potential.residual_energies, [BATCH_SPEC], jit_compile=True, autograph=False
        )

    def feed(self, part: Part) -> Feed:
        cutoff = self._potential.settings.cutoff
        if part.cache.cutoff < cutoff:
            raise PotflowError(
                f"{part.cache.folder}: holds pairs up to {part.cache.cutoff} Å, but the model "
                f"needs {cutoff} Å. Use a cache with the model's cutoff."
            )
        return Feed(Packed(part), self._potential.dress)

    def residual_energies(self, feed: Feed) -> Floats:
        """The energy less the dress, in eV, of each row of the feed's part, in order."""
        real = [self._energies(b).numpy()[b.weights.numpy() > 0] for b in feed.batches()]
        return np.concatenate([np.empty(0), *real])
