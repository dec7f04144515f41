"""Fitting any model to features, and predicting with it. Only networks bring in torch."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from devsim.baselines.examples import PAPER_EPOCHS, Examples, Fitted, Schedule
from devsim.baselines.features import BANDS, Features
from devsim.baselines.linear import LINEAR_PARAMETERS, fit_linear, predict_linear
from devsim.baselines.models import LINEAR, learner_of
from devsim.progress import progress
from devsim.signal.arrays import Floats

_LINEAR_DRAWS = 16


def default_epochs(model: str, on_the_fly: bool) -> int:
    """Return the paper's epochs, or how many times ``linear`` hears each clip."""
    if model != LINEAR:
        return PAPER_EPOCHS
    return _LINEAR_DRAWS if on_the_fly else 1


def fit(model: str, examples: Examples, schedule: Schedule, checkpoint: Path) -> Fitted:
    """Fit a model. ``linear`` takes all epochs' features at once, and holds no clips back."""
    if model != LINEAR:
        from devsim.baselines.descent import fit_network

        return fit_network(learner_of(model), examples, schedule, checkpoint)
    rows = []
    with progress("Training", schedule.epochs * len(examples.clips), "clips") as advance:
        for epoch in range(1, schedule.epochs + 1):
            rows.append(np.concatenate(examples.features(epoch, range(len(examples.clips)))))
            advance(len(examples.clips))
    labels = np.tile(examples.labels, schedule.epochs)
    return Fitted(fit_linear(np.concatenate(rows), labels, 1 / schedule.epochs), LINEAR_PARAMETERS)


def predict(model: str, fitted: Fitted, classes: int, features: Iterable[Features]) -> Floats:
    """Return class probabilities, shaped (clips, classes)."""
    if model == LINEAR:
        return predict_linear(fitted.weights, np.reshape(list(features), (-1, 2 * BANDS)))
    from devsim.baselines.inference import predict_network

    return predict_network(learner_of(model), fitted, classes, features)
