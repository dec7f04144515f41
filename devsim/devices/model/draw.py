"""New devices, each well apart from the built-in ones and from those drawn before it."""

import operator
from collections.abc import Iterator
from itertools import count as counting

import numpy as np

from devsim.devices.device import Device
from devsim.devices.distance import profile_distances, spectral_profile
from devsim.devices.lookup import BANK, STAND_INS, load_devices
from devsim.devices.model.dice import Dice
from devsim.devices.model.family import ROTATION, draw_design
from devsim.devices.model.synthesis import synthesise
from devsim.limits import MAX_DEVICES, check_range
from devsim.progress import progress

MIN_DISTANCE_DB = 3.0

_MAX_SEED = 1 << 64


def new_devices(count: int, seed: int = 0) -> list[Device]:
    """Draw devices from the model behind the built-in ones, named ``n<seed>_1`` and onward.

    Each lies at least ``MIN_DISTANCE_DB`` of ``spectral_distance`` from S1 to S11, from the
    stand-ins and from the others. A larger count only adds devices at the end.

    >>> [device.name for device in new_devices(2, seed=7)]
    ['n7_1', 'n7_2']
    """
    check_range("The number of new devices", count, 0, MAX_DEVICES)
    check_range("The seed", seed, -_MAX_SEED, _MAX_SEED)
    if not count:
        return []
    taken = np.array([spectral_profile(device) for device in load_devices(BANK + STAND_INS)])
    devices = []
    with progress("Drawing", count, "devices") as advance:
        for index in range(count):
            for device in _candidates(operator.index(seed), index):
                if profile_distances(taken, spectral_profile(device)).min() >= MIN_DISTANCE_DB:
                    break
            devices.append(device)
            taken = np.vstack([taken, spectral_profile(device)])
            advance(1)
    return devices


def _candidates(seed: int, index: int) -> Iterator[Device]:
    name = f"n{seed}_{index + 1}".replace("-", "m")
    # Kinds take turns, so that even a few devices cover the family.
    kind = ROTATION[index % len(ROTATION)]
    for attempt in counting():
        yield synthesise(name, draw_design(kind, Dice("new", seed, index, attempt)))
