"""Finding the samples at which a recorder saturated, at whatever level that was."""

import numpy as np
from numpy.typing import NDArray

from devsim.signal.arrays import Samples

_NEAR_PEAK = 1 - 1e-4
_FEWEST_SAMPLES = 3


def clipped_samples(samples: Samples) -> NDArray[np.intp]:
    """Return the indices of the samples that lie on a flat top or bottom."""
    top = np.flatnonzero(samples > max(samples.max() * _NEAR_PEAK, 0))
    bottom = np.flatnonzero(samples < min(samples.min() * _NEAR_PEAK, 0))
    return np.concatenate(
        [side if len(side) >= _FEWEST_SAMPLES else side[:0] for side in (top, bottom)]
    )
