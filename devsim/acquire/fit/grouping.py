"""Sorting locations into as few groups as their responses allow."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")

_LOOSENING = 1.4


def group(
    locations: Sequence[Sequence[Item]], distance: Callable[[Item, Item], float], most: int
) -> list[tuple[Item, list[int]]]:
    """Return at most ``most`` groups, each as its leading item and the indices of its locations.

    A location is one or more items, the most reliable first; locations come in that order too.
    One founds a group unless it lies within a distance of 1 of an earlier leader. If that gives
    too many, the distance allowed grows. Each then joins the leader nearest to it.
    """
    known: dict[tuple[int, int], float] = {}

    def between(index: int, leader: int) -> float:
        if (index, leader) not in known:
            distances = [distance(item, locations[leader][0]) for item in locations[index]]
            known[index, leader] = 0.0 if index == leader else float(np.median(distances))
        return known[index, leader]

    def find_leaders(allowed: float) -> list[int]:
        leaders: list[int] = []
        for index in range(len(locations)):
            if all(between(index, leader) > allowed for leader in leaders):
                leaders.append(index)
                if len(leaders) > most:
                    return find_leaders(allowed * _LOOSENING)
        return leaders

    members: dict[int, list[int]] = {leader: [] for leader in find_leaders(1.0)}
    for index in range(len(locations)):
        members[min(members, key=lambda leader: between(index, leader))].append(index)
    return [(locations[leader][0], indices) for leader, indices in members.items()]
