"""What a stretch of audio shows of its recorder: spectra, silence and clipping.

Spectra are one-sided power densities with full scale at 1, so they compare across sample rates.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from devsim.acquire.spectra import frame_size
from devsim.signal.arrays import Floats, Samples
from devsim.signal.response import short_time_spectra

FLOOR_DENSITY = 1e-17  # 25 dB under the rounding noise of 16 bits

_LOWEST_HZ = 40.0
_BAND_RATIO, _NARROWEST_HZ, _WIDEST_HZ = 2 ** (1 / 6), 22.0, 500.0
_HIGHEST_HZ = 22_050.0
_MID_BAND_HZ = (200.0, 3400.0)
_PITCH_HZ = (70.0, 500.0)
_SILENCE_SECONDS, _ONE_SOUND_SECONDS = 0.02, 1.0
_STEP, _STRAY_SHARE = 2.0**-15, 1e-3  # the share is of the peak, so that faint audio stays sound
_FEWEST_FRAMES, _MOST_FRAMES = 5, 64
_NEAR_PEAK = 1 - 1e-4
_FEWEST_CLIPPED = 3
_LOWEST_CEILING = 0.01  # under it, rounding alone makes the largest samples equal


@dataclass(frozen=True)
class Profile:
    """One excerpt in figures.

    ``frames`` has the densities of up to 64 frames, shaped (frames, bands), none of which touches
    digital silence. ``muted_share`` is the share of such silence, and ``muted_end_seconds`` the
    length of that which ends the excerpt. It ``looks_gated`` if padding cannot explain its silence.
    ``residue_dbfs`` is the level that stray steps give it.
    ``swing_db`` is the mid-band level of the loudest fifth of the frames over the quietest's.
    ``voicing`` runs from 0 to 1, with how periodic the loudest fifth is.
    """

    frames: Samples
    peak: float
    clipped: bool
    muted_share: float
    muted_end_seconds: float
    looks_gated: bool
    residue_dbfs: float | None
    swing_db: float
    voicing: float
    seconds: float


@lru_cache(maxsize=16)
def band_centres(rate: int) -> Floats:
    """Return frequencies a sixth of an octave apart, but 22 to 500 Hz, as far as a rate reaches."""
    centres = [_LOWEST_HZ]
    while centres[-1] < min(0.49 * rate, _HIGHEST_HZ):
        step = min(max(centres[-1] * (_BAND_RATIO - 1), _NARROWEST_HZ), _WIDEST_HZ)
        centres.append(centres[-1] + step)
    return np.array(centres[:-1])


def decibels(density: NDArray[np.floating]) -> Floats:
    """Return densities in dB, with silence at a finite level."""
    return np.asarray(10 * np.log10(density + FLOOR_DENSITY), np.float64)


def in_mid_band(hz: Floats) -> NDArray[np.bool_]:
    """Return which frequencies lie in the band that even a telephone passes."""
    return (hz >= _MID_BAND_HZ[0]) & (hz <= _MID_BAND_HZ[1])


def mid_band_levels_db(frames: NDArray[np.floating], rate: int) -> Floats:
    """Return each frame's mean log density in the mid band."""
    return np.asarray(decibels(frames[:, in_mid_band(band_centres(rate))]).mean(axis=1))


def total_db(densities: NDArray[np.floating], rate: int) -> Floats:
    """Return the level in dBFS of densities whose last axis is ``band_centres(rate)``."""
    return decibels(densities @ np.gradient(band_centres(rate)))


def fifth_of(frames: Samples, rate: int, *, loudest: bool = False) -> Samples:
    """Return the quietest fifth of some frames, or the loudest."""
    order, count = np.argsort(mid_band_levels_db(frames, rate)), max(1, len(frames) // 5)
    return frames[order[-count:] if loudest else order[:count]]


def evenly(rows: NDArray[Any], most: int) -> NDArray[Any]:
    """Return at most so many rows, evenly spread."""
    chosen = np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)
    return np.asarray(rows[chosen])


def band_densities(samples: Samples, rate: int, band_rate: int) -> Samples:
    """Return each frame's density at ``band_centres(band_rate)``, shaped (frames, bands)."""
    return np.asarray(_powers(samples, rate) @ _band_weights(rate, band_rate))


def profile_of(samples: Samples, rate: int, band_rate: int) -> Profile | None:
    """Return the profile of mono audio in the bands of ``band_rate``, or None without sound."""
    muted, heard = digital_silence(samples, rate), clear_of_silence(samples, rate)
    if np.count_nonzero(heard) < _FEWEST_FRAMES:
        return None
    powers = _powers(samples, rate)[evenly(np.flatnonzero(heard), _MOST_FRAMES)]
    frames = powers @ _band_weights(rate, band_rate)
    levels_db = mid_band_levels_db(frames, band_rate)
    quiet, *_, loud = np.array_split(np.argsort(levels_db), 5)
    strongest = np.argsort(frames[:, in_mid_band(band_centres(band_rate))].sum(axis=1))[
        -len(loud) :
    ]
    peak = float(np.abs(samples).max())
    return Profile(
        frames=frames,
        peak=peak,
        clipped=peak > _LOWEST_CEILING and len(clipped_samples(samples)) > 0,
        muted_share=float(muted.mean()),
        muted_end_seconds=int(muted[::-1].argmin()) / rate,
        looks_gated=_looks_gated(muted, rate),
        residue_dbfs=level_within_dbfs(samples, muted, rate),
        swing_db=float(levels_db[loud].mean() - levels_db[quiet].mean()),
        voicing=_voicing(powers[strongest], rate),
        seconds=len(samples) / rate,
    )


def _looks_gated(muted: NDArray[np.bool_], rate: int) -> bool:
    """Whether silence lies between sounds, or before one that is too short to hold a pause."""
    first, stop = int(muted.argmin()), len(muted) - int(muted[::-1].argmin())
    return bool(muted[first:stop].any() or (first and stop - first < _ONE_SOUND_SECONDS * rate))


def level_within_dbfs(samples: Samples, within: NDArray[np.bool_], rate: int) -> float | None:
    """Return the level of the median frame of the marked samples, or None if they fill none."""
    marked, size = samples[within], frame_size(rate)
    frames = marked[: len(marked) // size * size].reshape(-1, size)
    return float(np.median(decibels(frames.var(axis=1)))) if len(frames) else None


def clipped_samples(samples: Samples) -> NDArray[np.intp]:
    """Return the indices of the samples that lie on a flat top or bottom."""
    top = np.flatnonzero(samples > max(samples.max() * _NEAR_PEAK, 0))
    bottom = np.flatnonzero(samples < min(samples.min() * _NEAR_PEAK, 0))
    flat = [peaks for peaks in (top, bottom) if len(peaks) >= _FEWEST_CLIPPED]
    return np.concatenate(flat) if flat else np.zeros(0, np.intp)


def _powers(samples: Samples, rate: int) -> Samples:
    size = frame_size(rate)
    # An offset would leak into the lowest bands.
    spectra = short_time_spectra(samples - samples.mean(), size, size // 2)
    return np.asarray(np.square(np.abs(spectra)))


@lru_cache(maxsize=16)
def _band_weights(rate: int, band_rate: int) -> Samples:
    """Return triangles, shaped (bins, bands), that turn a frame's powers into mean densities."""
    size, centres = frame_size(rate), band_centres(band_rate)
    corners = np.pad(centres, 1, "reflect", reflect_type="odd")
    hz = fft.rfftfreq(size, 1 / rate)
    weights = np.array([np.interp(hz, corners[n : n + 3], [0, 1, 0]) for n in range(len(centres))])
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    return np.asarray(weights.T * 2 / (rate * np.sum(np.hanning(size) ** 2)), np.float32)


def digital_silence(samples: Samples, rate: int) -> NDArray[np.bool_]:
    """Return which samples lie in a long run of one value, or of next to nothing.

    What a gate leaves under one step of 16 bits is stored as zeros with a stray step among them.
    """
    sizes = np.abs(samples)
    samples = np.where(sizes > min(_STEP, _STRAY_SHARE * sizes.max()), samples, 0)
    changes = np.flatnonzero(samples[1:] != samples[:-1]) + 1
    runs = np.diff(changes, prepend=0, append=len(samples))
    return np.repeat(runs >= _SILENCE_SECONDS * rate, runs)


def clear_of_silence(samples: Samples, rate: int) -> NDArray[np.bool_]:
    """Return which frames touch no digital silence."""
    size = frame_size(rate)
    muted_before = np.append(0, np.cumsum(digital_silence(samples, rate)))
    starts = np.arange(0, max(len(samples) - size, 0) + 1, size // 2)
    return np.asarray(muted_before[np.minimum(starts + size, len(samples))] == muted_before[starts])


def _voicing(powers: Samples, rate: int) -> float:
    """Return the median frame's highest autocorrelation at a voice's pitch, once whitened."""
    hz = fft.rfftfreq(frame_size(rate), 1 / rate)
    envelope = ndimage.uniform_filter1d(powers, round(_PITCH_HZ[1] / hz[1]), axis=1)
    flat = np.where(in_mid_band(hz) & (hz < 2000), powers / (np.abs(envelope) + 1e-20), 0)
    correlation = fft.irfft(flat)
    periods = correlation[:, round(rate / _PITCH_HZ[1]) : round(rate / _PITCH_HZ[0])]
    return float(np.median(periods.max(axis=1) / (correlation[:, 0] + 1e-20)))
