"""Whether two estimates could be of one response."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from devsim.acquire.fit.alignment import faded
from devsim.acquire.fit.least_squares import Estimate, lead_of, resized
from devsim.signal.arrays import Samples

_SAFETY = 6.0  # times the variance that noise alone would give
_INDISTINCT = 10 ** (-45 / 10)  # of the response's own power
_SAME_MISFIT = 0.42
_FLAT_BELOW_HZ = 300.0
_SMALLEST_GAIN_STEP = 0.01


class Signature(NamedTuple):
    """A frequency response, the squared error that it may have, and its clips' error share."""

    spectrum: NDArray[np.complex64]
    tolerance: Samples
    residual: float
    rate: int

    @classmethod
    def of(cls, estimate: Estimate, length: int, rate: int) -> "Signature":
        """Return the signature of an estimate, at the resolution of ``length`` taps."""
        taps = resized(estimate.taps, min(length, len(estimate.taps)))
        # The outermost taps stand in for those that were cut off, and vary from clip to clip.
        lead = lead_of(len(taps))
        taps[:lead] *= faded(2 * lead, lead // 2)[:lead]
        taps[lead:] *= faded(2 * (len(taps) - lead), len(taps) // 2)[len(taps) - lead :]
        spectrum = fft.rfft(resized(taps, length))
        variance = estimate.equations.uncertainty * len(taps)
        grid = np.linspace(0, len(variance) - 1, len(spectrum))
        tolerance = _SAFETY * np.interp(grid, np.arange(len(variance)), variance)
        tolerance += _INDISTINCT * ndimage.uniform_filter1d(np.abs(spectrum) ** 2, 9)
        residual = float(np.median(estimate.residuals))
        return cls(spectrum.astype(np.complex64), tolerance.astype(np.float32), residual, rate)

    def shift_from(self, other: "Signature") -> int:
        """Return how many samples later this response is than the other."""
        cross = self.spectrum * other.spectrum.conj()
        size = np.abs(cross)
        correlation = fft.irfft(cross / (size + self.tolerance + other.tolerance + 1e-30))
        half = len(correlation) // 2
        return (int(correlation.argmax()) + half) % len(correlation) - half

    def distance(self, other: "Signature", *, any_gain: bool = False) -> float:
        """Return the misfit, whatever the delay. Up to 1, the two may be the same response."""
        turns = np.linspace(0, 0.5, len(self.spectrum), dtype=np.float32)
        own = self.spectrum * np.exp(np.complex64(2j * np.pi * self.shift_from(other)) * turns)
        weights = 1 / (turns * self.rate + _FLAT_BELOW_HZ)
        power = np.abs(other.spectrum) ** 2
        trust = weights / (self.tolerance + other.tolerance + 1e-30)
        gain = float(trust @ (own * other.spectrum.conj()).real / (trust @ power + 1e-30))
        # The compressor is known only as well as the waveforms match, and gain depends on it.
        slack = 1 + _SMALLEST_GAIN_STEP + 1.5 * math.sqrt(max(self.residual, other.residual))
        slack = 100 if any_gain else slack
        gain = min(max(gain, 1 / slack), slack)
        tolerance = self.tolerance + gain**2 * other.tolerance + 1e-30
        misfit = np.log1p(np.abs(own - gain * other.spectrum) ** 2 / tolerance)
        return float(weights @ misfit / weights.sum()) / _SAME_MISFIT
