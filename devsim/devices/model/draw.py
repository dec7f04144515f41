"""Making devices from the model: new ones, each well apart from the others, and the bank."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from devsim.devices.device import Device
from devsim.devices.distance import profile_distances, spectral_profile, spread_db
from devsim.devices.folder import save_device
from devsim.devices.lookup import BANK, STAND_INS, load_devices
from devsim.devices.model.consumer import consumer_devices
from devsim.devices.model.design import synthesise
from devsim.devices.model.paper import ROTATION, draw_design, modelled_device
from devsim.errors import DevsimError
from devsim.hashing import HashedRandom, checked_seed
from devsim.limits import MAX_DEVICES, check_range
from devsim.parallel import progress
from devsim.signal.arrays import Floats

FAMILIES = ("paper", "consumer")
MIN_DISTANCE_DB = 2.5

# Each redraw allows more ripple. Otherwise the family would fill up, and hundreds take minutes.
_RIPPLE_STEP_DB = 0.5
_SPREAD_AT_8_KHZ_DB = (10, 20)
_MAX_SEED = 1 << 64


def new_devices(count: int, seed: int = 0, family: str = "paper") -> list[Device]:
    """Draw devices that are none of the built-in ones.

    Args:
        count: How many, up to 1,000. A larger count only adds devices at the end.
        seed: A whole number that chooses the devices and their names.
        family: ``paper`` gives a response and a compressor, named ``n<seed>_1`` and onward. Each
            lies at least ``MIN_DISTANCE_DB`` of ``spectral_distance`` from S1 to S11, from the
            stand-ins and from the others. ``consumer`` gives phones, laptops, headsets, speakers
            and cheap recorders with all the stages, named ``c<seed>_1`` and onward. In a draw of
            hundreds from ``paper``, the late ones have more ripple, which keeps them apart.

    >>> [device.name for device in new_devices(2, seed=7)]
    ['n7_1', 'n7_2']
    """
    check_range("The number of new devices", count, 0, MAX_DEVICES)
    seed = checked_seed(seed)
    check_range("The seed", seed, -_MAX_SEED, _MAX_SEED)
    if family not in FAMILIES:
        raise DevsimError(f"`family=` is {family!r}; give {' or '.join(FAMILIES)}.")
    if not count:
        return []
    return consumer_devices(count, seed) if family == "consumer" else _paper_devices(count, seed)


def regenerate_bank(out: str | Path) -> list[Path]:
    """Make S1 to S11 from the model, write them under ``out``, and return their folders."""
    return [save_device(modelled_device(name), out) for name in BANK]


def _paper_devices(count: int, seed: int) -> list[Device]:
    taken = np.array([spectral_profile(device) for device in load_devices(BANK + STAND_INS)])
    devices = []
    with progress("Drawing", count, "devices") as advance:
        for index in range(count):
            device = next(c for c in _candidates(seed, index) if _fits(c, taken))
            devices.append(device)
            taken = np.vstack([taken, spectral_profile(device)])
            advance(1)
    return devices


def _candidates(seed: int, index: int) -> Iterator[Device]:
    name = f"n{seed}_{index + 1}".replace("-", "m")
    kind = ROTATION[index % len(ROTATION)]
    for attempt in itertools.count():
        rougher = replace(kind, ripple_db=kind.ripple_db + attempt * _RIPPLE_STEP_DB)
        yield synthesise(name, draw_design(rougher, HashedRandom("new", seed, index, attempt)))


def _fits(device: Device, taken: Floats) -> bool:
    if profile_distances(taken, spectral_profile(device)).min() < MIN_DISTANCE_DB:
        return False
    least, most = _SPREAD_AT_8_KHZ_DB
    return bool(least <= spread_db(device, [8000])[0] <= most)
