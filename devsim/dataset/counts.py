"""A dataset's Table 1: how many files each device has on each side."""

from collections import Counter
from collections.abc import Iterable, Mapping

from devsim.dataset.reader import Dataset
from devsim.devices.lookup import device_order
from devsim.source.folds import Fold
from devsim.source.listing import Clip

COUNT_COLUMNS = ("total", "train", "test", "unused")

Counts = dict[str, dict[str, int]]


def count_sides(clips: Iterable[Clip], folds: Mapping[int, Fold]) -> Counts:
    """Return each device's total, train, test and unused files in the first fold."""
    train, test = map(set, next(iter(folds.values()), Fold((), ())))
    tally: Counter[tuple[str, str]] = Counter()
    for clip in clips:
        side = "test" if clip.filename in test else "train" if clip.filename in train else "unused"
        tally[clip.device, side] += 1
        tally[clip.device, "total"] += 1
    devices = sorted({device for device, _ in tally}, key=device_order)
    return {device: {side: tally[device, side] for side in COUNT_COLUMNS} for device in devices}


def counts_table(counts: Counts) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of Table 1, with a last row of sums."""
    sums = {side: sum(row[side] for row in counts.values()) for side in COUNT_COLUMNS}
    rows = [[name, *map(str, row.values())] for name, row in [*counts.items(), ("all", sums)]]
    return ["Device", *map(str.title, COUNT_COLUMNS)], rows


def split_table(dataset: Dataset) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of a dataset's Table 1."""
    return counts_table(count_sides(dataset.listing.clips, dataset.listing.folds))
