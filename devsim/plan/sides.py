"""Which locations are test. Every protocol uses this one assignment."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from devsim.errors import DevsimError, some
from devsim.hashing import shuffled
from devsim.source.corpus import Source
from devsim.source.listing import Clip
from devsim.source.names import city_of

# TAU's own test locations hold 4,185 of 14,400 clips. With more, Table 1's train count won't fit.
_TEST_CLIPS, _ALL_CLIPS = 4_185, 14_400
# A city's first test location should hold enough to draw from, and leave most for training.
_FIRST_LOCATION_SHARE = (0.06, 0.5)


def locations_in_test(source: Source, fold: int = 1, split_seed: int = 0) -> frozenset[str]:
    """Return the source's test locations. All others are train.

    With folds, a location is test if any device's test row has it. Without, the choice depends
    only on the listing and ``split_seed``.
    """
    listing = source.listing
    if not listing.folds and fold == 1:
        return _drawn(source.clips, split_seed)
    if fold not in listing.folds:
        raise DevsimError(
            f"{listing.root} has no fold {fold}. Its folds are: {some(listing.folds) or 'none'}."
        )
    test = set(listing.folds[fold].test)
    return frozenset(clip.location for clip in listing.clips if clip.filename in test)


def check_locations_known(source: Source) -> None:
    """Refuse to split clips that may have been cut from one recording."""
    if unknown := [c.filename for c in source.clips if c.filename in source.listing.unlocated]:
        raise DevsimError(
            f"Splitting needs each clip's location, and none is known for {some(unknown, 3)}. "
            "Clips cut from one recording would leak from train into test. Give an `identifier` "
            "column in meta.csv, or a --location-pattern that finds it in the path, or say "
            "--files-are-independent."
        )


def _drawn(clips: Sequence[Clip], seed: int) -> frozenset[str]:
    """Give each scene's cities a test location, then add more up to TAU's share of test clips."""
    sizes = Counter(clip.location for clip in clips)
    labels_at: dict[str, Counter[str]] = defaultdict(Counter)
    for clip in clips:
        labels_at[clip.location][clip.label] += 1
    places: dict[str, list[str]] = defaultdict(list)
    for location in shuffled(sizes, "sides", seed):
        for label in labels_at[location]:
            places[label].append(location)
    train_left = {label: len(locations) for label, locations in places.items()}
    test_clips: Counter[str] = Counter()
    test: set[str] = set()

    def take_first(candidates: Sequence[str]) -> None:
        """Move a location to test, unless it is the last in train for one of its labels."""
        for location in candidates:
            if location not in test and all(train_left[lab] > 1 for lab in labels_at[location]):
                test.add(location)
                test_clips.update(labels_at[location])
                for label in labels_at[location]:
                    train_left[label] -= 1
                return

    for label in sorted(places):
        cities: dict[str, list[str]] = defaultdict(list)
        for location in places[label]:
            cities[city_of(location)].append(location)
        for group in [*(group for group in cities.values() if len(group) > 1), places[label]]:
            if test.isdisjoint(group):
                low, high = (sum(map(sizes.__getitem__, group)) * s for s in _FIRST_LOCATION_SHARE)
                take_first(sorted(group, key=lambda place: not low <= sizes[place] <= high))

    room = len(clips) * _TEST_CLIPS // _ALL_CLIPS - test_clips.total()
    totals = Counter(clip.label for clip in clips)
    waiting = {label: places[label][::-1] for label in sorted(places)}
    while waiting and room > 0:
        label = min(waiting, key=lambda label: test_clips[label] / totals[label])
        location = waiting[label].pop()
        if location not in test and sizes[location] <= room:
            take_first([location])
            room -= sizes[location] * (location in test)
        # A scene that is well past its share takes no more, even if no other has a location to fit.
        if not waiting[label] or test_clips[label] > totals[label] / 3:
            del waiting[label]
    return frozenset(test)
