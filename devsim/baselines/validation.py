"""The paper's validation set: whole locations, balanced over classes and cities."""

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
        best = _best_draw(list(cities.values()), counts, share, generator)
        # Every city gives at least one location, which is too many where cities have few.
        if _miss(best, counts, share) > _SHARE_TOLERANCE:
            best = _best_draw([sorted(counts)], counts, share, generator)
        chosen.update(best)
    # A location that holds several classes may have been chosen several times over.
    for _, counts in sorted(sizes.items()):
        places = sorted(chosen & counts.keys())
        held = sum(counts[place] for place in places)
        while places and (
            held == counts.total()
            or (held - counts[places[-1]]) / counts.total() > share + _SHARE_TOLERANCE
        ):
            held -= counts[places[-1]]
            chosen.remove(places.pop())
    return frozenset(chosen)


def _best_draw(
    groups: list[list[str]], counts: Counter[str], share: float, generator: random.Random
) -> list[str]:
    draws = (
        [
            location
            for group in groups
            for location in _shuffled(group, generator)[: math.ceil(share * len(group))]
        ]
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
