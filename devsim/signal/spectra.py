"""Frequency responses, and the figures that are taken from them."""

from collections.abc import Sequence

import numpy as np

from devsim.signal.arrays import Floats
from devsim.signal.response import ImpulseResponse

GAIN_BAND_HZ = (200.0, 4000.0)

_FLOOR = 1e-20


def log_frequencies(low_hz: float, high_hz: float, per_octave: int) -> Floats:
    """Return the frequencies 1 kHz * 2^(k / per_octave) nearest ``low_hz`` to ``high_hz``."""
    first, last = np.rint(per_octave * np.log2(np.array([low_hz, high_hz]) / 1000))
    return np.asarray(1000 * 2 ** (np.arange(first, last + 1) / per_octave), np.float64)


def power_spectrum(response: ImpulseResponse) -> tuple[Floats, Floats]:
    """Return evenly spaced frequencies, a few hertz apart, and the power gain at each."""
    size = 1 << max(2 * len(response.taps), response.rate // 4).bit_length()
    power = np.abs(np.fft.rfft(response.taps.astype(np.float64), size)) ** 2
    return np.fft.rfftfreq(size, 1 / response.rate).astype(np.float64), power


def band_levels_db(
    frequencies: Floats, power: Floats, centres_hz: Floats, octaves: float = 1 / 3
) -> Floats:
    """Return the mean power in a band around each centre. Bands past the last bin get -200 dB."""
    low = np.searchsorted(frequencies, centres_hz * 2 ** (-octaves / 2))
    high = np.searchsorted(frequencies, centres_hz * 2 ** (octaves / 2))
    bands = [power[start : max(stop, start + 1)] for start, stop in zip(low, high, strict=True)]
    means = np.array([band.mean() if band.size else 0.0 for band in bands])
    return np.asarray(10 * np.log10(np.maximum(means, _FLOOR)), np.float64)


def response_levels_db(
    responses: Sequence[ImpulseResponse], centres_hz: Floats, octaves: float = 1 / 3
) -> Floats:
    """Return each response's gain in each band, shaped (responses, bands)."""
    return np.array([band_levels_db(*power_spectrum(r), centres_hz, octaves) for r in responses])


def mid_band_gain_db(responses: Sequence[ImpulseResponse]) -> float:
    """Return the mean power from 200 Hz to 4 kHz on a log axis, averaged over the responses."""
    axis = np.geomspace(*GAIN_BAND_HZ, 2048)
    power = np.mean([np.interp(axis, *power_spectrum(r), right=0) for r in responses])
    return float(10 * np.log10(np.maximum(power, _FLOOR)))
