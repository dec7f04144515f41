"""Drawing segments evenly over scenes, and over the cities within each scene."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, islice, zip_longest
from operator import attrgetter

from devsim.hashing import shuffled
from devsim.plan.segments import Segment
from devsim.source.names import city_of


class Pool:
    """The segments on one side of the split."""

    def __init__(self, segments: Iterable[Segment]) -> None:
        self.segments = list(segments)
        self._strata: dict[str, dict[str, list[Segment]]] = defaultdict(lambda: defaultdict(list))
        for segment in self.segments:
            self._strata[segment.label][city_of(segment.location)].append(segment)

    def scene_sizes(self) -> dict[str, int]:
        """Return how many segments each scene has."""
        return {label: sum(map(len, cities.values())) for label, cities in self._strata.items()}

    def draw(self, count: int, *salt: object) -> list[Segment]:
        """Return up to ``count`` segments, dealt in turn from each scene and each of its cities."""
        if count >= len(self.segments):
            return self.segments
        if not count:
            return []
        scenes = (self._scene_order(label, salt) for label in shuffled(self._strata, *salt))
        return list(islice(_in_turn(scenes), count))

    def _scene_order(self, label: str, salt: tuple[object, ...]) -> Iterable[Segment]:
        cities = self._strata[label]
        return _in_turn(
            shuffled(cities[city], *salt, key=attrgetter("name"))
            for city in shuffled(cities, *salt, label)
        )


def _in_turn(queues: Iterable[Iterable[Segment]]) -> Iterable[Segment]:
    return filter(None, chain.from_iterable(zip_longest(*queues)))
