"""Testing one of our own runs, against what it remembers of its training."""

from collections.abc import Iterator, Sequence

import numpy as np

from devsim.baselines.run import Run
from devsim.dataset.reader import Dataset
from devsim.errors import DevsimError, some
from devsim.evaluation.predictions import Predictions, most_probable
from devsim.source.listing import Clip

LARGE_GAP_DB = 6.0


def predict(
    run: Run, dataset: Dataset, clips: Sequence[Clip], weights: str, jobs: int | None
) -> Predictions:
    """Return the run's predictions, after refusing a test that it cannot fairly take."""
    root = dataset.listing.root
    if leaked := {clip.location for clip in clips}.intersection(run.locations):
        raise DevsimError(
            f"{run.folder} trained on {len(leaked):,} of the test locations in {root}, so its "
            f"score there would be too high: {some(sorted(leaked))}. Use the fold that it trained "
            f"with (--fold {run.fold}), or a test set from `devsim build unseen`. If these are "
            "other places with the same names, change their `identifier`."
        )
    if untaught := {clip.label for clip in clips}.difference(run.classes):
        raise DevsimError(
            f"{root} has classes that {run.folder} never learnt: {some(sorted(untaught))}. "
            f"It knows {some(run.classes, 10)}. Test it on a dataset of those classes."
        )
    filenames = [clip.filename for clip in clips]
    paths = [dataset.listing.path(name) for name in filenames]
    probabilities = np.asarray(run.predict(paths, weights=weights, jobs=jobs), np.float64)
    if not np.isfinite(probabilities).all():
        raise DevsimError(f"{run.folder} predicts NaN or infinity. Train it again.")
    return most_probable(filenames, list(run.classes), probabilities)


def seen_devices(run: Run, dataset: Dataset, tested: set[str]) -> frozenset[str]:
    """Return the labels of the devices that the run trained on, under whatever name.

    A simulated device is known by its fingerprint, and any other by its label.
    """
    fingerprints = dataset.recipe.devices if dataset.recipe else {}
    trained = {fingerprint or ("real", label) for label, fingerprint in run.devices.items()}
    return frozenset(d for d in tested if (fingerprints.get(d) or ("real", d)) in trained)


def run_notes(run: Run, dataset: Dataset, unseen: set[str]) -> Iterator[str]:
    """Yield the ways in which the test differs from the training, unknown to the user."""
    yield from (f"In training: {note}" for note in run.notes if note not in dataset.notes)
    if namesakes := unseen.intersection(run.devices):
        yield (
            f"Counted as unseen: {some(sorted(namesakes))}. The run trained on a device of the "
            "same name, but the datasets' recipes do not show it to be the same device."
        )
    trained_dbfs, tested_dbfs = run.level_dbfs, dataset.level_dbfs
    if trained_dbfs is None or tested_dbfs is None:
        return
    if abs(gap := tested_dbfs - trained_dbfs) >= LARGE_GAP_DB:
        yield (
            f"The test audio's level is {abs(gap):.0f} dB {'above' if gap > 0 else 'below'} the "
            f"training audio's ({tested_dbfs:.1f} against {trained_dbfs:.1f} dBFS), which can "
            f"pass for a device effect. To match them, make the test set again with {-gap:+.0f} "
            "added to its --gain-db."
        )
