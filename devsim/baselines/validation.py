"""The paper's validation set: whole locations, balanced over classes and cities."""

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from devsim.source.listing import Clip
from devsim.source.names import city_of

_CANDIDATES = 100
_SHARE_TOLERANCE = 0.15


def validation_locations(clips: Sequence[Clip], share: float) -> frozenset[str]:
    """Return the locations that hold about ``share`` of each class's clips.

    On TAU's lists these are the challenge baseline's own, whatever a run's seed. Every class
    keeps some clips to train on.
    """
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for clip in clips:
        sizes[clip.label][clip.location] += 1
    generator = random.Random(0)
    chosen: set[str] = set()
    for _, counts in sorted(sizes.items()):
        cities: dict[str, list[str]] = defaultdict(list)
        for location in sorted(counts):
            cities[city_of(location)].append(location)
        groups = [(places, math.ceil(share * len(places))) for places in cities.values()]
        best = _best_draw(groups, counts, share, generator)
        # Every city gives at least one location, which is too many where cities have few.
        if _miss(best, counts, share) > _SHARE_TOLERANCE:
            pooled = (sorted(counts), max(1, round(share * len(counts))))
            best = _best_draw([pooled], counts, share, generator)
        chosen.update(best)
    for _, counts in sorted(sizes.items()):
        chosen -= _surplus(sorted(chosen & counts.keys()), counts, share)
    return frozenset(chosen)


def _surplus(places: list[str], counts: Counter[str], share: float) -> set[str]:
    """Return the locations that a class needs back: other classes may have chosen them too."""
    if _miss(places, counts, share) <= _SHARE_TOLERANCE:
        return set()
    held = [0, *itertools.accumulate(counts[place] for place in places)]
    total = counts.total()
    _, kept = min((abs(n / total - share), kept) for kept, n in enumerate(held) if n < total)
    return set(places[kept:])


def _best_draw(
    groups: list[tuple[list[str], int]],
    counts: Counter[str],
    share: float,
    generator: random.Random,
) -> list[str]:
    """Draw so many locations from each group, many times, and keep the draw nearest the share."""
    draws = (
        [place for places, number in groups for place in _shuffled(places, generator)[:number]]
        for _ in range(_CANDIDATES)
    )
    return min(draws, key=lambda locations: _miss(locations, counts, share))


def _miss(locations: list[str], counts: Counter[str], share: float) -> float:
    return abs(sum(counts[location] for location in locations) / counts.total() - share)


def _shuffled(items: list[str], generator: random.Random) -> list[str]:
    """Shuffle as the baseline did. ``random.shuffle`` now draws other numbers."""
    order = list(items)
    for index in range(len(order) - 1, 0, -1):
        other = int(generator.random() * (index + 1))
        order[index], order[other] = order[other], order[index]
    return order
