"""Cutting clips' features into the blocks of equal length that a network takes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from devsim.baselines.features import Features

_SHORTEST_BLOCK = 5  # the CNN's first pooling
_DROPPED_SHARE = 0.1


def block_length(features: Sequence[Features], longest: int) -> int:
    """Return the median clip's number of frames, up to ``longest``."""
    median = int(np.median([len(clip) for clip in features]))
    return min(longest, max(median, _SHORTEST_BLOCK))


class Blocks:
    """All of some clips' blocks. ``owners`` holds each block's position in ``features``.

    A short clip is repeated to fill a block. A remainder is dropped, as in the paper, unless it
    is over a tenth of a block: then one more block ends where the clip does.
    """

    def __init__(self, features: Sequence[Features], length: int) -> None:
        self._features, self._length = features, length
        frames = np.array([len(clip) for clip in features], np.int64)
        counts = np.maximum(frames // length + (frames % length > _DROPPED_SHARE * length), 1)
        self.owners: NDArray[np.int64] = np.repeat(np.arange(len(features)), counts)
        places = np.arange(len(self.owners)) - (np.cumsum(counts) - counts)[self.owners]
        self._starts = np.minimum(places * length, np.maximum(frames - length, 0)[self.owners])

    def __len__(self) -> int:
        return len(self.owners)

    def batch(self, chosen: NDArray[np.int64]) -> Features:
        """Return some blocks, shaped (blocks, frames, values)."""
        shape = (self._length, self._features[0].shape[1])
        batch = np.empty((len(chosen), *shape), np.float32)
        places = zip(self.owners[chosen].tolist(), self._starts[chosen].tolist(), strict=True)
        for row, (owner, start) in enumerate(places):
            block = self._features[owner][start : start + self._length]
            batch[row] = block if len(block) == self._length else np.resize(block, shape)
        return batch
