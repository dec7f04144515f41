"""The simulated devices as this dataset uses them, and how far apart they are."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from devsim.dataset.reader import Dataset
from devsim.devices.device import Device
from devsim.devices.distance import profile_distances, spectral_profile
from devsim.devices.lookup import SOURCE_DEVICE


class Distances(NamedTuple):
    """Spectral distances in dB between each two of ``names``."""

    names: list[str]
    rows: list[list[float]]


def calibrated_devices(dataset: Dataset, names: Sequence[str]) -> list[Device]:
    """Return the simulated ones of the named devices, with the thresholds that were rendered."""
    devices = [dataset.devices[name] for name in names if name in dataset.devices]
    if not (recipe := dataset.recipe):
        return devices
    calibration = recipe.level_dbfs, recipe.options.get("calibration_db")
    return [
        replace(device, compressor=device.compressor.calibrated(*calibration))
        if device.compressor
        else device
        for device in devices
    ]


def distances(devices: Sequence[Device]) -> Distances | None:
    """Compare the devices with each other and with A, whose response is flat by definition."""
    if not devices:
        return None
    measured = [spectral_profile(device) for device in devices]
    profiles = np.array([np.zeros_like(measured[0]), *measured])
    names = [SOURCE_DEVICE, *(device.name for device in devices)]
    return Distances(names, profile_distances(profiles[:, None], profiles).tolist())
