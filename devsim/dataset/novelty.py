"""Checks that a test set is new to a training set: in its locations and in its devices."""

from collections.abc import Sequence

import numpy as np

from devsim.dataset.reader import Dataset
from devsim.devices.device import Device
from devsim.errors import DevsimError, some
from devsim.plan.plan import Plan
from devsim.signal.arrays import Floats
from devsim.signal.spectra import log_frequencies, response_levels_db

# Far below the difference between two microphones, and above what requantising or resampling does.
_SAME_RESPONSE_DB = 0.1
_BANDS_HZ = log_frequencies(100, 6_400, per_octave=6)


def check_against(trained: Dataset, fold: int, plan: Plan, unseen: Sequence[str]) -> None:
    """Refuse a plan's test locations, clips and unseen devices that a dataset trains on.

    A dataset without that fold is judged by its first, and one without any by all its clips.
    """
    folds = trained.listing.folds
    clips = trained.listing.clips
    train = trained.sides(fold if fold in folds else min(folds)).train if folds else clips
    tested = {name for _, test in plan.folds.values() for name in test}
    segments = {row.segment for row in plan.rows if row.filename in tested}
    if met := sorted({clip.location for clip in train} & {s.location for s in segments}):
        raise DevsimError(
            f"The training list of {trained.records} has {len(met):,} of this set's locations: "
            f"{some(met)}. Use the same source listing, --split-seed, --fold and --hold-out-city "
            "as it did."
        )
    # The two runs may spell their locations differently.
    names = {clip.segment for clip in train}
    sources = {row.source for clip in train if (row := trained.provenance.get(clip.filename))}
    if met := sorted({s.source for s in segments if s.name in names or s.source in sources}):
        raise DevsimError(
            f"The training list of {trained.records} has {len(met):,} of this set's clips, at "
            f"other locations: {some(met)}. Give the locations in the way that it did."
        )
    seen = {clip.device for clip in train}
    if met := sorted(seen.intersection(unseen)):
        raise DevsimError(
            f"The training list of {trained.records} has the device {some(met)}, so it is not "
            "unseen. Choose others, or use --new-devices."
        )
    known = [device for name, device in trained.devices.items() if name in seen]
    new = [plan.devices[label] for label in unseen if label in plan.devices]
    check_distinct(new, known, f"the training list of {trained.records}")


def check_distinct(unseen: Sequence[Device], seen: Sequence[Device], where: str) -> None:
    """Refuse a device that shares a response with a seen one, at any name, gain or compressor."""
    known = [(device.name, _shapes(device)) for device in seen if unseen]
    for device in unseen if known else ():
        for shape in _shapes(device):
            for name, shapes in known:
                if (shapes - shape).std(axis=1).min() < _SAME_RESPONSE_DB:
                    raise DevsimError(
                        f"The device {device.name} is not unseen: it has the same response as "
                        f"{name}, which is in {where}. Choose another, or use --new-devices."
                    )


def _shapes(device: Device) -> Floats:
    impulses = [response.impulse for response in device.responses]
    return np.asarray(response_levels_db(impulses, _BANDS_HZ, octaves=1 / 6))
