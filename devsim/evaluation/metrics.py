"""Macro accuracy and log loss, on arrays with one row per clip."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from devsim.signal.arrays import Floats

# The challenge's floor. Today's scikit-learn has 2.2e-16, which matters only below this one.
_LEAST_PROBABILITY = 1e-15


def macro_mean(values: ArrayLike, classes: ArrayLike) -> float:
    """Return the unweighted mean, over the classes that occur, of each class's mean value."""
    _, index, counts = np.unique(classes, return_inverse=True, return_counts=True)
    return float(np.mean(np.bincount(index, np.asarray(values, np.float64)) / counts))


def clip_losses(truth: ArrayLike, probabilities: ArrayLike) -> Floats:
    """Return -ln p(true class) for each clip. ``probabilities`` is shaped (clips, classes).

    Each row is held within 1e-15 of 0 and 1, and then scaled to sum to 1.
    """
    held = np.clip(
        np.asarray(probabilities, np.float64), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY
    )
    of_truth = held[np.arange(len(held)), np.asarray(truth)]
    return np.asarray(np.log(held.sum(axis=1) / of_truth), np.float64)


def confusion_counts(truth: ArrayLike, predicted: ArrayLike, classes: int) -> NDArray[np.int64]:
    """Return the number of clips of each true class (rows) given each class (columns)."""
    counts = np.zeros((classes, classes), np.int64)
    np.add.at(counts, (np.asarray(truth), np.asarray(predicted)), 1)
    return counts
