"""Fitting any model to features, and predicting with it. Only networks bring in torch."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from devsim.baselines.examples import PAPER_EPOCHS, PAPER_VALIDATION, Examples, Fitted, Schedule
from devsim.baselines.features import BANDS, Features
from devsim.baselines.linear import LINEAR_PARAMETERS, fit_linear, predict_linear
from devsim.baselines.models import LINEAR, learner_of
from devsim.errors import DevsimError
from devsim.progress import progress
from devsim.signal.arrays import Floats

_LINEAR_DRAWS = 16


def schedule_of(
    model: str, epochs: int | None, validation: float | None, seed: int, *, on_the_fly: bool
) -> Schedule:
    """Fill in the paper's settings, and refuse any that the model would ignore."""
    if model != LINEAR:
        share = PAPER_VALIDATION if validation is None else validation
        return Schedule(PAPER_EPOCHS if epochs is None else epochs, share, seed)
    if validation:
        raise DevsimError("linear has no best epoch to choose. Leave --validation out.")
    if on_the_fly:
        return Schedule(_LINEAR_DRAWS if epochs is None else epochs, 0.0, seed)
    if epochs is not None:
        raise DevsimError("linear hears every version of a clip once. Leave --epochs out.")
    return Schedule(1, 0.0, seed)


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
