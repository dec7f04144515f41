"""What a recorder's clips leave open, drawn as spreads: gain, response, placement and background.

Best estimates are smooth, and those from little audio are more alike than their recorders are. A
model that trains on them alone meets less variety than the field holds.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import fft

from devsim.acquire.correction import Correction, Recordings, uniform_noise
from devsim.acquire.profiles import band_centres
from devsim.acquire.responses import minimum_phase, trimmed
from devsim.devices.device import Device, Response
from devsim.hashing import HashedRandom, stable_hash
from devsim.signal.arrays import Floats
from devsim.stages.gain import Gain

_SETTLED_DB, _WIDEST_SPREAD_DB = 1.0, 10.0

# A set of devices shares these draws, so that its responses' spectra stay cached in training.
_PAIRS_OF_A_SET, _FEWEST_PAIRS, _MOST_PAIRS = 480, 4, 16

# Early reflections, as from a desk or a wall. Their strength was chosen by keyword accuracy.
_DECAY_SECONDS = (0.02, 0.1)  # to -60 dB
_DIRECT_OVER_REFLECTED_DB = (-10.0, 0.0)
_FIRST_REFLECTION_SECONDS = 0.001
_RIPPLE_STEP_HZ, _LEAST_REACH_HZ = 4, 20.0
_DOUBTFUL_DB = 1.5  # of the posterior: from here on, the reflections have their whole effect

_GROUP_EXCERPTS = 8  # the group's backgrounds count as so many of a recorder's own
# An octave's mean weighs its own draw by 3/4 and each neighbour's by 1/8, which leaves this much.
_OCTAVE_VARIANCE = 19 / 32

_DRAWN_NOTE = (
    "The first response is the best estimate. The others are drawn around it, with random early "
    "reflections."
)


class Group(NamedTuple):
    """What the recorders of a set have in common."""

    correction: Correction
    recorders: int
    background_variance: float


def background_variance(recorders: Iterable[Recordings]) -> float:
    """Return the squared ``spread_db`` of a noise that varies in shape as one recorder's pauses do.

    Differences between recorders do not count, since each device has its own noise.
    """
    squares, freedom = 0.0, 0
    for own in recorders:
        octaves = np.log2(band_centres(own.rate)).round()
        levels_db = np.array([own.quiet_db[:, octaves == n].mean(1) for n in np.unique(octaves)])
        squares += own.count * (levels_db - levels_db.mean(axis=0)).var(axis=1).mean()
        freedom += own.count - 1
    return squares / max(freedom, 1) / _OCTAVE_VARIANCE


def with_spreads(device: Device, correction: Correction, group: Group) -> Device:
    """Return a correction's device with a spread of gain, and more responses after its own."""
    gain_db = device.gain.db if device.gain else 0.0
    pairs = min(max(_PAIRS_OF_A_SET // group.recorders, _FEWEST_PAIRS), _MOST_PAIRS)
    hz, curves_db = _drawn_curves_db(correction, device.name, pairs)
    responses = list(device.responses)
    for number, curve_db in enumerate(curves_db, 2):
        drawn = trimmed(minimum_phase(hz, curve_db - gain_db, correction.rate), keep_noise=True)
        responses.append(Response(f"response{number:02}.wav", drawn))
    return replace(
        device,
        description=f"{device.description} {_DRAWN_NOTE}",
        responses=tuple(responses),
        gain=Gain(gain_db, _stated(correction.spread_db)),
    )


def background_spread_db(own: Recordings, group: Group) -> float | None:
    """Return the ``spread_db`` of a recorder's noise, which leans toward the group's."""
    lean = _GROUP_EXCERPTS / (_GROUP_EXCERPTS + own.count - 1)
    variance = lean * group.background_variance + (1 - lean) * background_variance([own])
    return _stated(math.sqrt(variance)) or None


def _stated(spread_db: float) -> float:
    return round(min(spread_db, _WIDEST_SPREAD_DB), 1) if spread_db > _SETTLED_DB else 0.0


def _drawn_curves_db(correction: Correction, name: str, pairs: int) -> tuple[Floats, Floats]:
    """Return frequencies, and twice ``pairs`` curves there: the posterior's, with reflections.

    No clip shows ripple within a third of an octave, so it is always drawn. The rest of the
    reflections' effect fades as the clips settle the gains. In the mean, each band keeps its gain.
    """
    rate, size = correction.rate, correction.rate // _RIPPLE_STEP_HZ
    hz = fft.rfftfreq(size, 1 / rate)[1:]
    powers = (
        np.abs([fft.rfft(_reflections(rate, name, n), size)[1:] for n in range(2 * pairs)]) ** 2
    )
    broad_db = 10 * np.log10(_in_third_octaves(hz, powers))
    fine_db = 10 * np.log10(powers) - broad_db
    doubt = min(np.median(np.diag(correction.covariance)) / _DOUBTFUL_DB**2, 1)
    ripples_db = fine_db + math.sqrt(doubt) * (broad_db - broad_db.mean(axis=0))
    bands_db = correction.curve_db + _posterior_moves_db(correction.covariance, name, pairs)
    smooth_db = [np.interp(np.log(hz), np.log(band_centres(rate)), row) for row in bands_db]
    return hz, smooth_db + ripples_db


def _posterior_moves_db(covariance: Floats, name: str, pairs: int) -> Floats:
    """Return draws shaped (2 * pairs, bands), of which each has its opposite."""
    variances, axes = np.linalg.eigh(covariance)
    # Unlike the axes, the symmetric root has no signs for a library to choose.
    root = axes * np.sqrt(variances.clip(0)) @ axes.T
    moves_db = uniform_noise(stable_hash(name), pairs * len(root)).reshape(pairs, -1) @ root
    return np.concatenate([moves_db, -moves_db]).clip(-_WIDEST_SPREAD_DB, _WIDEST_SPREAD_DB)


def _reflections(rate: int, *key: object) -> Floats:
    """Return the taps of a direct sound and its random early reflections, with unit energy."""
    draw = HashedRandom("reflections", *key)
    count = round(draw.uniform("decay", _DECAY_SECONDS) * rate)
    taps = uniform_noise(stable_hash(*key), count) * np.logspace(0, -3, count)
    taps[: round(_FIRST_REFLECTION_SECONDS * rate)] = 0
    taps[0] = np.linalg.norm(taps) * 10 ** (draw.uniform("direct", _DIRECT_OVER_REFLECTED_DB) / 20)
    return np.asarray(taps / np.linalg.norm(taps))


def _in_third_octaves(hz: Floats, powers: Floats) -> Floats:
    """Return each row's mean over the third of an octave around each frequency."""
    reach_hz = np.maximum(hz * (2 ** (1 / 6) - 1), _LEAST_REACH_HZ)
    low, high = np.searchsorted(hz, [hz - reach_hz, hz + reach_hz])
    sums = np.pad(powers.cumsum(axis=1), ((0, 0), (1, 0)))
    return np.asarray((sums[:, high] - sums[:, low]) / (high - low))
