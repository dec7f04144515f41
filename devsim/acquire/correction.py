"""The response and the noise floor that turn one recorder's spectra into another's.

In each band, a target frame's power is a source frame's times a gain, plus noise. Without pairs,
each frame is compared with the most similar one on the other side, so that it matters little how
often each sound occurs. Clips differ by chance too, so the gains are a Gaussian process's posterior
mean: what the clips leave uncertain stays near a prior curve.

An excerpt is given as its frames' densities, shaped (frames, bands).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from devsim.acquire.profiles import (
    FLOOR_DENSITY,
    band_centres,
    band_densities,
    decibels,
    evenly,
    fifth_of,
    in_mid_band,
    mid_band_levels_db,
    total_db,
)
from devsim.acquire.responses import minimum_phase, trimmed, with_gain_stage
from devsim.devices.device import Device, Response
from devsim.signal.arrays import Floats, Samples
from devsim.signal.response import ImpulseResponse
from devsim.stages.noise import Noise

_ROUNDS = 8
_MOST_FRAMES, _MOST_PAIRED_FRAMES = 2500, 20_000
_MOST_PEAKS = 400
_CONTENT_LEFT = 0.15  # of the variance between excerpts, once similar frames are compared
_LOUD_SHARE = 0.3  # of all frames
_NOISE_DAMPING, _MOST_STEP_DB = 0.01, 6.0
_WHITE_SECONDS = 6
_FLOOR_BIAS_DB = 2.0  # the quietest frames of steady noise lie under its mean
_QUIETEST_SHARE, _FLOOR_WANDER_DB = 0.1, 4.5
_MEDIAN_DOUBT = 2.0  # four standard errors of the median's rank, for one excerpt
# Of each excerpt, against the group's 1: floors differ far more by recorder than by excerpt.
_OWN_NOISE_WEIGHT = 12.0
_LEAST_RISE_DB, _EVIDENT, _EVIDENT_BANDS = 1.5, 2.0, 9
_TRACE = 0.01  # of the target's floor, where there is no noise to add: it keeps the spectrum smooth
_MASKED_DB = 40.0
_LEVEL_STEPS_DB = np.linspace(-36, 36, 73)
_EVENTFUL_SHARE, _EVENTFUL_QUANTILE = 0.5, 0.9
_USUAL_SPREAD_DB = 3.0  # of one recorder's excerpts; it counts as one more of them
_LEAST_NOISE_DBFS = -110.0

# The prior: deviations in dB, by the width in octaves over which they hold.
_PRIOR_DB = {math.inf: 4.0, 2.0: 3.0, 0.5: 1.5, 0.15: 0.5}
_PRIOR_SCALES = 2.0 ** np.arange(-2, 3.5, 0.5)
_OWN_SHARE = 0.1  # of a band's variance, taken as independent of the other bands'
_LEAST_ERROR_DB = 0.1
_SHAPE_RANGE_DB = (-80.0, 30.0)  # against the mid band

# A band limit: the gain drops this far within half an octave, and stays down.
_CLIFF_DB, _CLIFF_RATIO, _LOWEST_LIMIT_HZ = 20.0, 2**0.5, 2500.0
_EDGE_DB = 6.0


@dataclass(frozen=True)
class Correction:
    """A gain in dB and an added density, at each of ``band_centres(rate)``.

    They leave the source's pauses ``excess_db`` louder than the target's, where that is evident.
    ``covariance`` is the gains' posterior covariance in dB squared. Without pairs, ``spread_db``
    is how far the level of one of the target's clips may lie from theirs.
    """

    rate: int
    gains_db: Floats
    noise_density: Floats
    covariance: Floats
    band_limit_hz: float | None = None
    excess_db: float = 0.0
    spread_db: float = 0.0

    @property
    def curve_db(self) -> Floats:
        """The gains, held within the range that a response may have."""
        middle_db = np.median(self.gains_db[in_mid_band(band_centres(self.rate))])
        return np.asarray(np.clip(self.gains_db, *(middle_db + np.array(_SHAPE_RANGE_DB))))

    @property
    def response(self) -> ImpulseResponse:
        """The minimum-phase response that has these gains."""
        return minimum_phase(band_centres(self.rate), self.curve_db, self.rate)

    @property
    def noise(self) -> Noise | None:
        """The stage that adds this noise, or None if there is next to none."""
        return noise_stage(self.noise_density, self.rate)

    def device(self, name: str, level_dbfs: float | None) -> Device:
        """Return the device that does this to a corpus at ``level_dbfs``."""
        responses = (Response("response01.wav", trimmed(self.response, keep_noise=True)),)
        return with_gain_stage(
            Device(name, "fitted", responses, noise=self.noise, reference_dbfs=level_dbfs)
        )


def noise_stage(density: Floats, rate: int) -> Noise | None:
    """Return the stage that adds a density at ``band_centres(rate)``, and none past that band."""
    hz, density_db = np.append(band_centres(rate), rate / 2), decibels(density)
    density_db = np.append(density_db, density_db[-1])
    hz, density_db = np.append(hz, 0.51 * rate), np.append(density_db, decibels(np.zeros(1)))
    noise = Noise.from_density(hz.round(1), density_db.round(1))
    audible = noise.level_dbfs > _LEAST_NOISE_DBFS
    return replace(noise, level_dbfs=round(noise.level_dbfs, 2)) if audible else None


def steady_density(residuals: Sequence[tuple[Samples, Samples]]) -> Floats:
    """Return the noise in what a fit leaves unexplained, given each clip's sound and error frames.

    A misfit grows with the sound, so the noise is read where the sound is quietest. What lies far
    under even that sound is the fit's own error, and counts as none.
    """
    floors, depths_db = [], []
    for sound, error in residuals:
        quiet = np.argsort(sound.sum(axis=1))[: max(1, len(sound) // 3)]
        floors.append(error[quiet].mean(axis=0, dtype=np.float64))
        depths_db.append(np.median(decibels(sound[quiet].mean(axis=0)) - decibels(floors[-1])))
    floor = np.median(floors, axis=0)
    return np.asarray(floor if np.median(depths_db) < _MASKED_DB else np.zeros_like(floor))


class Recordings:
    """One recorder's excerpts, with the statistics of them that every estimate needs.

    Each ``_db`` array has a row of log densities for each excerpt. ``floor`` is the density
    of the median excerpt's pauses, and ``peaks`` has the strongest frame of each excerpt that is
    more than a pause.
    """

    def __init__(self, excerpts: Sequence[Samples], rate: int) -> None:
        self.rate, self.count = rate, len(excerpts)
        self.frames: Samples = evenly(np.concatenate(excerpts), _MOST_PAIRED_FRAMES)
        self.means_db = np.array([decibels(frames).mean(axis=0) for frames in excerpts])
        loudest = (fifth_of(frames, rate, loudest=True) for frames in excerpts)
        self.loud_db = np.array([decibels(frames).mean(axis=0) for frames in loudest])
        pauses = [fifth_of(frames, rate).mean(axis=0, dtype=np.float64) for frames in excerpts]
        self.quiet_db = decibels(np.array(pauses))
        self.floor: Floats = np.median(pauses, axis=0)
        peaks = np.array([frames[total_db(frames, rate).argmax()] for frames in excerpts])
        swings_db = total_db(peaks, rate) - total_db(np.array(pauses), rate)
        wide_db = np.quantile(swings_db, _EVENTFUL_QUANTILE)
        self.peaks = peaks[swings_db >= min(_EVENTFUL_SHARE * wide_db, wide_db)]


def paired_correction(source: Recordings, target: Recordings) -> Correction:
    """Return what turns the source's frames into the target's, which are of the same moments."""
    error = _covariance(target.means_db - source.means_db) / target.count
    fit = _Estimate(source, target, error, None)
    noise_db = decibels(fit.missing_noise())
    ceiling_db, wanted_db = decibels(target.floor) + _FLOOR_BIAS_DB, _levels_db(target.frames)
    for _ in range(_ROUNDS):
        signal, got_db = fit.simulate(source.frames, noise_db)
        share, shortfall_db = fit.improve(signal, wanted_db - got_db, noise_db)
        rest = 1 - share
        step_db = np.mean(rest * shortfall_db, axis=0) / (np.mean(rest**2, axis=0) + _NOISE_DAMPING)
        noise_db = np.minimum(
            noise_db + np.clip(step_db, -_MOST_STEP_DB, _MOST_STEP_DB), ceiling_db
        )
    return fit.correction(noise_db)


def unpaired_correction(
    source: Recordings, target: Recordings, group: Correction | None, muted_share: float
) -> Correction:
    """Return what makes the source's excerpts like the target's, which are of other moments.

    Args:
        source: The good recorder's.
        target: The device's, in the same bands.
        group: That of a group to which the device belongs. It leans toward this, and otherwise
            toward no change.
        muted_share: The share of the source's frames, the quietest, that the target lacks.
    """
    centred = np.concatenate([s.means_db - s.means_db.mean(axis=0) for s in (source, target)])
    content_left = max(_CONTENT_LEFT, 1 / target.count)  # one word has no other to stand for it
    error = _covariance(centred) * content_left * (1 / source.count + 1 / target.count)
    fit = _Estimate(source, target, error, group)
    frames, wanted_db = (
        evenly(source.frames, _MOST_FRAMES),
        _levels_db(evenly(target.frames, _MOST_FRAMES)),
    )
    frames = frames[np.argsort(mid_band_levels_db(frames, source.rate))]
    frames = frames[int(muted_share * len(frames)) :]

    # Noise that chance could explain would only hide what the pauses say of the gain.
    rise_db = decibels(target.floor) - decibels(source.floor) - fit.gains_db
    variances = (
        np.maximum(s.loud_db.var(0), s.quiet_db.var(0)) / s.count for s in (source, target)
    )
    chance_db = np.sqrt(sum(variances))
    evident = ndimage.median_filter(rise_db - _EVIDENT * chance_db, _EVIDENT_BANDS) > _LEAST_RISE_DB
    # No gain can imitate a suppressor, so pauses that it has lowered must not count.
    if np.median(rise_db + _EVIDENT * chance_db) < -_LEAST_RISE_DB:
        heard = _LOUD_SHARE / (1 - min(muted_share, 1 - _LOUD_SHARE))
        order = np.argsort(wanted_db[:, in_mid_band(band_centres(source.rate))].mean(axis=1))
        frames = frames[-math.ceil(heard * len(frames)) :]
        wanted_db = wanted_db[order[-math.ceil(heard * len(order)) :]]

    # Of a few tightly cut excerpts, the median one may well have no pause.
    surely_quiet = max(_QUIETEST_SHARE, 0.5 - _MEDIAN_DOUBT / math.sqrt(target.count))
    ceiling_db = np.quantile(target.quiet_db, surely_quiet, axis=0) + _FLOOR_WANDER_DB

    def noise_now_db() -> Floats:
        noise = np.where(evident, fit.missing_noise(), _TRACE * target.floor)
        return np.minimum(decibels(noise), ceiling_db)

    for _ in range(_ROUNDS):
        noise_db = noise_now_db()
        signal, got_db = fit.simulate(frames, noise_db)
        own, other = _nearest_frames(got_db, wanted_db)
        fit.improve(signal[own], wanted_db[other] - got_db[own], noise_db)
    fit.gains_db += _level_step_db(source, target, fit.correction(noise_db))
    noise_db = noise_now_db()
    if group:
        lean = 1 / (1 + _OWN_NOISE_WEIGHT * target.count)
        noise_db += lean * (decibels(group.noise_density) - noise_db)
    correction = fit.correction(noise_db)
    return replace(
        correction,
        spread_db=_spread_db(source, target),
        excess_db=_excess_db(source, target, correction),
    )


def _level_step_db(source: Recordings, target: Recordings, correction: Correction) -> float:
    """Return the gain that brings the source's peaks to the target's, less what chance explains.

    Similar frames say little of the level, since a faint sound's loud frames find their like among
    a strong one's weak frames.
    """
    peaks = evenly(source.peaks, _MOST_PEAKS) * _power(correction.gains_db)
    stepped = _power(_LEVEL_STEPS_DB)[:, None, None] * peaks + correction.noise_density
    got_db, wanted_db = total_db(stepped, source.rate), total_db(target.peaks, source.rate)
    step_db = np.interp(wanted_db.mean(), got_db.mean(axis=1), _LEVEL_STEPS_DB)
    chance_db = _EVIDENT * _chance_db(total_db(peaks, source.rate), wanted_db)
    return float(step_db * (1 - (chance_db / max(abs(step_db), chance_db)) ** 2))


def _spread_db(source: Recordings, target: Recordings) -> float:
    """Return the level's standard error, with what the target's peaks vary beyond the source's."""
    given_db, wanted_db = (total_db(side.peaks, source.rate) for side in (source, target))
    beyond = max(wanted_db.var() - given_db.var(), 0)
    return math.sqrt(beyond + _chance_db(given_db, wanted_db) ** 2)


def _excess_db(source: Recordings, target: Recordings, correction: Correction) -> float:
    """Return how far the corrected source's pauses lie over the target's, or 0 if chance may."""
    got = _power(source.quiet_db + correction.gains_db) + correction.noise_density
    excesses_db = []
    for level_db in (mid_band_levels_db, total_db):  # rumble alone could sway the total
        got_db, wanted_db = (level_db(p, source.rate) for p in (got, _power(target.quiet_db)))
        excesses_db.append(float(np.median(got_db) - np.median(wanted_db)))
        if excesses_db[-1] - _EVIDENT * _chance_db(got_db, wanted_db) < _LEAST_RISE_DB:
            return 0.0
    return excesses_db[-1]


def _chance_db(*levels_db: Floats) -> float:
    """Return the standard error of the difference between the means of two sets of levels."""
    variances = ((np.var(s) + _USUAL_SPREAD_DB**2 / len(s)) / len(s) for s in levels_db)
    return math.sqrt(sum(variances))


class _Estimate:
    """Gains that start from the loud frames' mean log spectra, and improve by Gauss-Newton steps.

    ``error`` is the covariance that chance gives them. Bands past a band limit have no prior.
    """

    def __init__(
        self, source: Recordings, target: Recordings, error: Floats, group: Correction | None
    ) -> None:
        self._source, self._target, hz = source, target, band_centres(source.rate)
        self.gains_db: Floats = target.loud_db.mean(axis=0) - source.loud_db.mean(axis=0)
        self._limit_hz = _band_limit_hz(hz, self.gains_db)
        self._passed = passed = hz <= (self._limit_hz or math.inf)
        self._prior_db = np.zeros_like(hz[passed])
        if group:
            # The group's own stop band says nothing of a member that passes it.
            shared = hz <= (group.band_limit_hz or math.inf)
            self._prior_db = np.interp(hz[passed], hz[shared], group.gains_db[shared])
        self._error = (error + _LEAST_ERROR_DB**2 * np.eye(len(hz)))[np.ix_(passed, passed)]
        offset_db = self.gains_db[passed] - self._prior_db
        self._prior = _likeliest_prior(hz[passed], offset_db, self._error)
        self._doubt = self._error

    def missing_noise(self) -> Floats:
        """Return the density that lifts the source's floor, through the gains, to the target's."""
        floor = self._target.floor
        return np.maximum(floor - self._source.floor * _power(self.gains_db), _TRACE * floor)

    def simulate(self, frames: Samples, noise_db: Floats) -> tuple[Samples, Samples]:
        """Return the frames' densities through the gains, and their levels with noise added."""
        signal = frames * _power(self.gains_db)
        flicker = np.resize(_white_frames(self._source.rate), frames.shape)
        return signal, _levels_db(signal + flicker * _power(noise_db))

    def improve(
        self, signal: Samples, shortfall_db: Samples, noise_db: Floats
    ) -> tuple[Samples, Samples]:
        """Take a step. Return the sound's share of each frame's power, and the shortfall left."""
        # Midway between the two frames: judged on either alone, the share would favour the pairs
        # in which that one happens to be the louder.
        signal = signal * _power(shortfall_db / 2)
        share = signal / (signal + _power(noise_db))
        weight, passed = np.mean(share**2, axis=0) + 1e-6, self._passed
        step_db = np.mean(share * shortfall_db, axis=0) / weight
        seen_db = self.gains_db + np.clip(step_db, -2 * _MOST_STEP_DB, _MOST_STEP_DB)
        # A band in which noise hides the sound says little of the gain.
        self._doubt = self._error / np.sqrt(np.outer(weight[passed], weight[passed]))
        pull = np.linalg.solve(self._prior + self._doubt, seen_db[passed] - self._prior_db)
        gains_db = np.minimum(seen_db, self.gains_db)
        gains_db[passed] = self._prior_db + self._prior @ pull
        step_db, self.gains_db = gains_db - self.gains_db, gains_db
        return share, shortfall_db - share * step_db.astype(np.float32)

    def _posterior(self) -> Floats:
        """Return the posterior covariance of the gains after the last step, in dB squared."""
        explained = self._prior @ np.linalg.solve(self._prior + self._doubt, self._prior)
        covariance = np.zeros((len(self._passed),) * 2)
        covariance[np.ix_(self._passed, self._passed)] = self._prior - explained
        return covariance

    def correction(self, noise_db: Floats) -> Correction:
        """Return the present gains, with that noise."""
        noise = 10 ** (noise_db / 10)
        return Correction(
            self._source.rate, self.gains_db, noise, self._posterior(), self._limit_hz
        )


def _power(levels_db: NDArray[np.floating]) -> Samples:
    return np.exp(levels_db * (math.log(10) / 10), dtype=np.float32)


def _levels_db(frames: Samples) -> Samples:
    return np.asarray(10 * np.log10(frames + np.float32(FLOOR_DENSITY)))


@lru_cache(maxsize=4)
def _white_frames(rate: int) -> Samples:
    """Return frames of noise whose density is 1. Its flicker lowers the mean of its logarithm."""
    noise = uniform_noise(0, _WHITE_SECONDS * rate) * math.sqrt(rate / 2)
    return band_densities(noise.astype(np.float32), rate, rate)


def uniform_noise(seed: int, count: int) -> Floats:
    """Return independent values with a mean of 0 and a variance of 1."""
    # numpy keeps a bit generator's raw stream fixed, but not the draws that are made from it.
    return np.asarray((np.random.PCG64(seed).random_raw(count) / 2.0**64 - 0.5) * math.sqrt(12))


def _nearest_frames(first: Samples, second: Samples) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return indices into each, that pair frames of either side with their nearest on the other."""
    centre, count = first.mean(axis=0), min(len(first), len(second))
    first, second = first - centre, second - centre

    def nearest(frames: Samples, among: Samples) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        chosen = evenly(np.arange(len(frames)), count)
        closeness = frames[chosen] @ among.T
        closeness -= np.square(among).sum(axis=1) / 2
        return chosen, closeness.argmax(axis=1)

    (own, found), (other, found_back) = nearest(first, second), nearest(second, first)
    return np.append(own, found_back), np.append(found, other)


def _covariance(levels_db: Floats) -> Floats:
    """Return the bands' covariance over excerpts. The fewer they are, the more it is diagonal."""
    count, bands = levels_db.shape
    centred = levels_db - levels_db.mean(axis=0)
    sample = centred.T @ centred / max(count - 1, 1)
    own = max(_OWN_SHARE, bands / (bands + 10 * count))
    return np.asarray((1 - own) * sample + own * np.diag(np.diag(sample)))


def _likeliest_prior(hz: Floats, difference_db: Floats, error: Floats) -> Floats:
    """Return the prior's covariance, at the scale that best explains the observed difference."""
    octaves = np.subtract.outer(np.log2(hz), np.log2(hz))
    shape = sum(db**2 * np.exp(-0.5 * (octaves / width) ** 2) for width, db in _PRIOR_DB.items())

    def misfit(scale: float) -> float:
        total = scale**2 * shape + error
        distance = difference_db @ np.linalg.solve(total, difference_db)
        return float(distance + np.linalg.slogdet(total)[1])

    return np.asarray(min(_PRIOR_SCALES, key=misfit) ** 2 * shape)


def _band_limit_hz(hz: Floats, gains_db: Floats) -> float | None:
    """Return the last frequency before the gain falls off a cliff for good, if it does."""
    highest_beyond = np.maximum.accumulate(gains_db[::-1])[::-1]
    for index in np.flatnonzero(hz > _LOWEST_LIMIT_HZ):
        below = np.flatnonzero((hz < hz[index]) & (hz >= hz[index] / _CLIFF_RATIO))
        top_db = gains_db[below].max()
        if highest_beyond[index] < top_db - _CLIFF_DB:
            return float(hz[below[gains_db[below] > top_db - _EDGE_DB][-1]])
    return None
