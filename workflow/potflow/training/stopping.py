"""The rules that end a run early. Each is off unless it is set."""

from collections.abc import Sequence

import numpy as np

from potflow.config import Training


def reason_to_stop(losses: Sequence[float], training: Training) -> str | None:
    """`losses` are those of the validations so far."""
    width, patience = training.window_median, training.patience
    if width and len(losses) >= 2 * width:
        before, last = np.median(np.reshape(losses[-2 * width :], (2, width)), axis=1)
        if last > before:
            return f"the median of the last {width} validation losses exceeds that of those before"
    if patience and losses and len(losses) - 1 - np.argmin(losses) >= patience:
        return f"the last {patience} validations brought no lower loss"
    return None
