"""The lag between two recordings, and whether their waveforms match."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from devsim.acquire.fit.excerpts import Aligned
from devsim.signal.arrays import Floats, Samples

_WHITENING_HZ = 100.0
_FADE_SECONDS = 0.02
_CLEAR_PEAK = 7.0  # times the correlation's RMS; chance reaches about 5
_FRAME_SECONDS = 0.046
_COHERENCE_BAND_HZ = (300.0, 4000.0)
_SHIFT_STEPS = 16
_COHERENT = 0.75
_FAINTLY_COHERENT = 0.25
_UNRELATED_LEVELS = 0.4
_STEADY_SLIP = 0.2


class Match(NamedTuple):
    """How a pair's waveforms agree.

    ``coherence`` runs from 0 to 1. ``slip`` is the lag, in samples, gained over half the clip.
    ``following`` is the correlation of the source's level with that of the target's incoherent
    part: near 0 for added noise, and near 1 for the same scene heard from elsewhere.
    """

    coherence: float
    slip: float
    following: float

    @property
    def coherent(self) -> bool:
        """Whether the target is a filtered copy of the source, with or without noise."""
        only_noisy = self.coherence > _FAINTLY_COHERENT and self.following < _UNRELATED_LEVELS
        return abs(self.slip) < _STEADY_SLIP and (self.coherence > _COHERENT or only_noisy)


def find_lag(reference: Samples, target: Samples, rate: int) -> int | None:
    """Return how many samples late the target is, at either polarity, or None if nothing shows.

    Lags of up to half the shorter clip are tried.
    """
    reach = min(len(reference), len(target)) // 2
    size = fft.next_fast_len(max(len(reference), len(target)) + reach, real=True)
    first, second = (whitened(samples, size, rate) for samples in (reference, target))
    correlation = np.roll(fft.irfft(first.conj() * second, size), reach)[: 2 * reach + 1]
    peak = int(np.abs(correlation).argmax())
    clear = correlation[peak] ** 2 > _CLEAR_PEAK**2 * np.mean(correlation**2)
    return peak - reach if clear else None


def waveform_match(clip: Aligned) -> Match:
    """Return how well an aligned clip's target matches its source in the mid band."""
    size = frame_size(clip.rate)
    source, target = (frame_spectra(s[clip.start :], size) for s in (clip.source, clip.target))
    cross = source.conj() * target
    source_power, target_power = (
        np.sum(np.abs(s) ** 2, 0, float) + 1e-30 for s in (source, target)
    )
    hz = fft.rfftfreq(size, 1 / clip.rate)
    band = (hz >= _COHERENCE_BAND_HZ[0]) & (hz <= _COHERENCE_BAND_HZ[1])
    weights = band / np.maximum(hz, 1)
    coherence = np.abs(cross.sum(0, complex)) ** 2 / (source_power * target_power)

    early, late = (half.sum(0, complex) for half in np.array_split(cross, 2))
    steps = size * _SHIFT_STEPS
    shift = int(fft.irfft(early.conj() * late / (source_power * target_power), steps).argmax())

    rest = (target - source * (cross.sum(0, complex) / source_power))[:, band]
    rest_level, source_level = (_level_changes(spectra) for spectra in (rest, source[:, band]))
    # Clipping adds an error that follows the source too, but the fit allows for it.
    following = 0.0 if len(clip.clipped) > size else float(rest_level @ source_level)
    return Match(
        float(np.average(coherence, weights=weights)),
        ((shift + steps // 2) % steps - steps // 2) / _SHIFT_STEPS,
        following,
    )


def frame_size(rate: int) -> int:
    """Return a fast, even transform size of about 46 ms."""
    return 2 * int(fft.next_fast_len(round(_FRAME_SECONDS * rate / 2), real=True))


def frame_spectra(samples: Samples, size: int) -> NDArray[np.complex64]:
    """Return the spectra of half-overlapping Hann frames, shaped (frames, bins)."""
    padded = np.pad(samples, (0, max(0, size - len(samples))))
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[:: size // 2]
    return np.asarray(fft.rfft(frames * np.hanning(size).astype(np.float32)))


def faded(length: int, fade: int) -> Samples:
    """Return a window of ones whose ends rise and fall over ``fade`` samples."""
    window = np.ones(length, np.float32)
    fade = min(fade, length // 2)
    window[:fade] = np.sin(np.linspace(0, np.pi / 2, fade, dtype=np.float32)) ** 2
    window[length - fade :] = window[:fade][::-1]
    return window


def binned(power: NDArray[Any], bins: int) -> Floats:
    """Return the mean of a fine spectrum around each of ``bins`` evenly spaced frequencies."""
    edges = np.maximum(np.rint((np.arange(bins) - 0.5) * (len(power) - 1) / (bins - 1)), 0)
    counts = np.maximum(np.diff(edges, append=len(power)), 1)
    return np.asarray(np.add.reduceat(power, edges.astype(int), dtype=np.float64) / counts)


def whitened(samples: Samples, size: int, rate: int) -> NDArray[np.complex64]:
    """Return the spectrum of ``size`` points, with its envelope divided out."""
    # Without the fades, the cut ends of both clips would correlate at lag zero.
    spectrum = fft.rfft(samples * faded(len(samples), round(_FADE_SECONDS * rate)), size)
    width = max(1, round(_WHITENING_HZ * size / rate))
    envelope = ndimage.uniform_filter1d(np.abs(spectrum), width)
    return np.asarray(spectrum / (envelope + np.float32(1e-6 * envelope.max() + 1e-20)))


def _level_changes(spectra: NDArray[Any]) -> Floats:
    """Return each frame's mean log power less the clip's, scaled to unit length."""
    levels = np.log(np.abs(spectra) + 1e-15).mean(axis=1, dtype=np.float64)
    levels -= levels.mean()
    return np.asarray(levels / (np.linalg.norm(levels) + 1e-30))
