"""The quick model: logistic regression on log-mel statistics. It needs no torch.

>>> weights = fit_linear([log_mel_statistics(clip, 44100) for clip in clips], class_numbers)
>>> probabilities = predict_linear(weights, [log_mel_statistics(other, 44100)])
"""

import numpy as np
from numpy.typing import ArrayLike

from devsim.baselines.precision import Weights
from devsim.signal.arrays import Floats

LINEAR_PARAMETERS = ("linear.weight", "linear.bias")

_MOST_ITERATIONS = 5_000


def fit_linear(statistics: ArrayLike, labels: ArrayLike, shares: ArrayLike = 1.0) -> Weights:
    """Fit rows of statistics to their labels. Classes come out in the labels' sorted order.

    ``shares`` weighs the rows. Where a clip has several rows, one per device, let its shares sum
    to 1: then copies do not weaken the penalty on the weights, and conditions compare fairly.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    rows = np.asarray(statistics, np.float64)
    row_shares = np.broadcast_to(shares, len(rows)).astype(np.float64)
    scaler = StandardScaler().fit(rows, sample_weight=row_shares)
    fitted = LogisticRegression(max_iter=_MOST_ITERATIONS).fit(
        scaler.transform(rows), labels, sample_weight=row_shares
    )
    weight, bias = fitted.coef_, fitted.intercept_
    if len(fitted.classes_) == 2:  # scikit-learn then keeps only the second class's odds
        weight, bias = np.vstack([0 * weight, weight]), np.append(0, bias)
    named = dict(zip(LINEAR_PARAMETERS, (weight, bias), strict=True))
    named |= {"mean": scaler.mean_, "deviation": scaler.scale_}
    return {name: np.ascontiguousarray(values, np.float32) for name, values in named.items()}


def predict_linear(weights: Weights, statistics: ArrayLike) -> Floats:
    """Return class probabilities, shaped (rows, classes)."""
    from scipy.special import softmax

    rows = (np.asarray(statistics, np.float64) - weights["mean"]) / weights["deviation"]
    weight, bias = (weights[name] for name in LINEAR_PARAMETERS)
    return np.asarray(softmax(rows @ weight.T + bias, axis=1), np.float64)
