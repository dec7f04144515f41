"""Spectral noise suppression, as in calls.

The noise in each bin is the least smoothed power of the last 1.5 s (Martin's minimum statistics).
The gain is a Wiener filter on Ephraim and Malah's decision-directed estimate of the clean power.
Nothing depends on the absolute level.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from devsim.signal.arrays import Samples, scratch
from devsim.signal.convolution import FFT_LANES
from devsim.stages.frames import frame_length, overlap_add, sine_window
from devsim.stages.kernel import kernel
from devsim.stages.stage import ClipContext, Processor, Stage

f32 = np.float32
Spectra = NDArray[np.complex64]

_SPANS, _SPAN_FRAMES = 6, 25  # the minimum is kept for each span, and the oldest is forgotten
_GROUP_FRAMES = 160  # transformed at once; the first group holds all that settling needs
_SMOOTHING = 0.8
_MEAN_OVER_MINIMUM = 2.4  # of steady Gaussian noise, with this smoothing and these spans
_PAST_WEIGHT = 0.96
_TINY = 1e-30  # keeps silence from giving 0 / 0, or denormal numbers, which are slow
_HUGE = 1e36


@dataclass(frozen=True)
class Suppressor(Stage):
    """Lowers steady sound by up to ``depth_db``, and leaves what stands out from it.

    It takes the noise for ``margin_db`` louder than it is. A margin removes the stray tones that
    noise leaves behind, and weak sounds with them.
    """

    table: ClassVar[str] = "suppressor"
    is_random: ClassVar[bool] = False

    depth_db: float = 12.0
    margin_db: float = 0.0

    def __post_init__(self) -> None:
        self._check(depth_db=(0, 100), margin_db=(-20, 20))

    def start(self, context: ClipContext) -> Processor:
        return _Suppression(self, context.rate)

    def describe(self) -> str:
        margin = f", with a margin of {self.margin_db:g} dB" if self.margin_db else ""
        return f"lowers steady noise by up to {self.depth_db:g} dB{margin}"


class _Suppression(Processor):
    """Windows are two frames long. The first begins one frame before the clip."""

    def __init__(self, suppressor: Suppressor, rate: int) -> None:
        self._hop = frame_length(rate)
        self._least_gain = f32(10 ** (-suppressor.depth_db / 20))
        self._bias = f32(_MEAN_OVER_MINIMUM * 10 ** (suppressor.margin_db / 10))
        self._held = np.zeros(self._hop, f32)
        self._overlap = np.zeros(self._hop, f32)
        self._smoothed = np.empty(self._hop + 1, f32)
        self._clean = np.zeros(self._hop + 1, f32)
        self._minima = np.full((_SPANS, self._hop + 1), _HUGE, f32)
        self._tracked = self._received = self._windows = 0

    def process(self, chunk: Samples, last: bool) -> Samples:
        hop, position = self._hop, (self._windows - 1) * self._hop
        self._received += len(chunk)
        padding = np.zeros(hop + -self._received % hop if last else 0, f32)
        samples = np.concatenate([self._held, chunk, padding])
        done = (len(samples) // hop - 1) * hop
        for start in range(0, done, _GROUP_FRAMES * hop):
            self._filter(samples[start : min(start + _GROUP_FRAMES * hop, done) + hop])
        self._held = samples[done:].copy()
        return samples[max(-position, 0) : min(done, self._received - position)]

    def _filter(self, samples: Samples) -> None:
        """Replace all but the last frame of the samples with the output."""
        hop, window = self._hop, sine_window(self._hop)
        count = len(samples) // hop - 1
        rows = count + -count % FFT_LANES
        windows = scratch("suppressor windows", (rows, 2 * hop))
        spectra = scratch("suppressor spectra", (rows, hop + 1), np.complex64)
        _cut(samples, window, windows)
        np.fft.rfft(windows, norm="ortho", out=spectra)
        if not self._windows:
            # Windows that reach past an end of the clip would pass for quieter noise.
            inside = spectra[1 : min(self._received // hop, 1 + _SPANS * _SPAN_FRAMES)]
            self._settle(inside if inside.size else spectra[:count])
        self._weigh(spectra[:count])
        np.fft.irfft(spectra, 2 * hop, norm="ortho", out=windows)
        overlap_add(windows[:count], window, self._overlap, samples)
        self._windows += count

    def _settle(self, spectra: Spectra) -> None:
        # Run backwards, the clip's start stands for the sound that came before it.
        self._smoothed[:] = np.mean(spectra.real**2 + spectra.imag**2, axis=0)
        self._weigh(spectra[::-1].copy())

    def _weigh(self, spectra: Spectra) -> None:
        state = (self._smoothed, self._clean, self._minima, self._tracked)
        _wiener(spectra.view(f32), *state, self._bias, self._least_gain)
        self._tracked += len(spectra)


@kernel
def _cut(samples: Samples, window: Samples, windows: Samples) -> None:
    hop = window.size // 2
    count = samples.size // hop - 1
    for k in range(count):
        source, row = samples[k * hop : (k + 2) * hop], windows[k]
        for n in range(window.size):
            row[n] = source[n] * window[n]
    windows[count:] = 0


@kernel
def _wiener(
    spectra: Samples,
    smoothed: Samples,
    clean: Samples,
    minima: Samples,
    tracked: int,
    bias: f32,
    least_gain: f32,
) -> None:
    """Weigh spectra in place. Each row holds real and imaginary parts by turns."""
    powers, least, gains = np.empty((3, smoothed.size), f32)
    for k in range(len(spectra)):
        span, age = divmod(tracked + k, _SPAN_FRAMES)
        row, newest = spectra[k], minima[span % _SPANS]
        if age == 0:
            newest[:] = _HUGE
        if age == 0 or k == 0:
            least[:] = _HUGE
            for older in minima:
                for n in range(least.size):
                    least[n] = min(least[n], older[n])
        for n in range(powers.size):
            powers[n] = row[2 * n] * row[2 * n] + row[2 * n + 1] * row[2 * n + 1] + f32(_TINY)
        for n in range(powers.size):
            smoothed[n] = f32(_SMOOTHING) * smoothed[n] + f32(1 - _SMOOTHING) * powers[n]
            newest[n] = min(newest[n], smoothed[n])
        for n in range(powers.size):
            noise = bias * min(least[n], newest[n])
            excess = max(powers[n] - noise, f32(0))
            signal = f32(_PAST_WEIGHT) * clean[n] + f32(1 - _PAST_WEIGHT) * excess
            gains[n] = max(signal / (signal + noise), least_gain)
            clean[n] = gains[n] * gains[n] * powers[n]
        for n in range(powers.size):
            row[2 * n] *= gains[n]
            row[2 * n + 1] *= gains[n]
