"""From ``effect``'s predictions to its figures, and to a table for the user's own analysis."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from devsim.devices.lookup import SOURCE_DEVICE
from devsim.evaluation.intervals import Estimate, mean_estimate, trials_estimate
from devsim.evaluation.metrics import macro_mean
from devsim.files.tables import format_table
from devsim.source.listing import Clip
from devsim.workflows.effect.design import BASELINE, Design
from devsim.workflows.effect.result import Condition, Figures, verdict_on
from devsim.workflows.effect.trials import Outcome


def score_conditions(
    design: Design, clips: Sequence[Clip], outcome: Outcome, *, seeded: bool
) -> dict[str, Condition]:
    """Pool all trials' test clips. A location is resampled with its rows on every device.

    If the model is ``seeded``, the intervals also cover the luck of training.
    """
    tested = [clips[index] for trial in design.trials for index in trial.test]
    truth = np.array([clip.label for clip in tested])
    locations = np.array([clip.location for clip in tested])
    trials = np.repeat(range(len(design.trials)), [len(trial.test) for trial in design.trials])
    trial_rows = [trials == number for number in range(len(design.trials))]

    def figures(values: NDArray[np.float64], lowest: int) -> Figures:
        def estimate(column: NDArray[np.float64]) -> Estimate:
            if not seeded:
                return mean_estimate(column, locations, classes=truth)
            value, ends = trials_estimate(column, locations, truth, trials)
            return Estimate(value, ends and (max(ends[0], lowest), min(ends[1], 1)))

        devices = {d.name: estimate(values[:, i]) for i, d in enumerate(design.test_devices, 1)}
        return Figures(estimate(values[:, 0]), estimate(values[:, 1:].mean(axis=1)), devices)

    right = {name: (p == truth[:, None]).astype(float) for name, p in outcome.predicted.items()}

    def condition(name: str) -> Condition:
        devices = design.conditions[name]
        difference = figures(right[name] - right[BASELINE], -1) if devices else None
        return Condition(
            [device.name for device in devices],
            figures(right[name], 0),
            difference,
            [macro_mean(right[name][rows, 1:].mean(axis=1), truth[rows]) for rows in trial_rows],
            verdict_on(difference.unseen, len(set(locations))) if difference else None,
        )

    return {name: condition(name) for name in design.conditions}


def predictions_table(design: Design, clips: Sequence[Clip], outcome: Outcome) -> str:
    """Return a row for each trial, test clip and device, with each condition's predicted label."""
    devices = [SOURCE_DEVICE, *(device.name for device in design.test_devices)]
    tested = ((trial.name, clips[index]) for trial in design.trials for index in trial.test)
    rows = (
        (trial, *clip[:3], device, *(labels[row, column] for labels in outcome.predicted.values()))
        for row, (trial, clip) in enumerate(tested)
        for column, device in enumerate(devices)
    )
    header = ("trial", "filename", "scene_label", "identifier", "device", *outcome.predicted)
    return format_table(header, rows)
