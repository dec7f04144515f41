"""The scores of one system on one test list: overall, and by device, class and group."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from devsim.evaluation.intervals import mean_estimate
from devsim.evaluation.metrics import clip_losses
from devsim.evaluation.predictions import Predictions
from devsim.source.listing import Clip

Interval = tuple[float, float] | None


@dataclass(frozen=True)
class Score:
    """Macro accuracy and log loss on some clips, with 95% intervals over their locations.

    Log loss is None without probabilities, and an interval is None under five locations.
    """

    accuracy: float
    accuracy_interval: Interval
    log_loss: float | None
    log_loss_interval: Interval
    clips: int
    locations: int

    def cells(self) -> list[str]:
        """Return the score as a row under ``SCORE_HEADER``."""
        return [
            f"{self.accuracy:.1%}",
            _span(self.accuracy_interval, ".1%"),
            "-" if self.log_loss is None else f"{self.log_loss:.3f}",
            _span(self.log_loss_interval, ".3f"),
            f"{self.clips:,}",
            f"{self.locations:,}",
        ]


SCORE_HEADER = ("accuracy", "95% interval", "log loss", "95% interval", "clips", "locations")


class Scorer:
    """Scores any part of a test list. ``predictions`` must be in the order of ``clips``."""

    def __init__(self, clips: Sequence[Clip], predictions: Predictions) -> None:
        index = {label: number for number, label in enumerate(predictions.classes)}
        self._clips = clips
        self.truth = np.array([index[clip.label] for clip in clips])
        self.predicted = np.array([index[label] for label in predictions.labels])
        self._places = np.unique([clip.location for clip in clips], return_inverse=True)[1]
        probabilities = predictions.probabilities
        self._losses = None if probabilities is None else clip_losses(self.truth, probabilities)

    def overall(self) -> Score:
        """Score every clip."""
        return self._score(list(range(len(self._clips))))

    def by(self, name_of: Callable[[Clip], str]) -> dict[str, Score]:
        """Score the clips of each name apart. The names come sorted."""
        rows = defaultdict(list)
        for row, clip in enumerate(self._clips):
            rows[name_of(clip)].append(row)
        return {name: self._score(rows[name]) for name in sorted(rows)}

    def _score(self, rows: list[int]) -> Score:
        truth, places = self.truth[rows], self._places[rows]
        accuracy = mean_estimate(truth == self.predicted[rows], places, classes=truth)
        loss = (None, None) if self._losses is None else mean_estimate(self._losses[rows], places)
        return Score(*accuracy, loss[0], loss[1], len(rows), len(np.unique(places)))


def _span(interval: Interval, style: str) -> str:
    return f"{interval[0]:{style}} to {interval[1]:{style}}" if interval else "-"
