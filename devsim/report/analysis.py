"""The short-time spectrum that both the spectrograms and the long-term spectra are taken from."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from devsim.signal.arrays import Samples


def power_frames(samples: Samples, size: int, hop: int) -> Samples:
    """Return Hann-windowed power, shaped (frames, bins). The bins add up to the mean square."""
    window = np.hanning(size).astype(np.float32)
    padded = np.pad(samples, (0, max(0, size - len(samples))))
    frames = sliding_window_view(padded, size)[::hop] * window
    spectra = np.fft.rfft(frames, norm="forward")
    return np.asarray((spectra.real**2 + spectra.imag**2) * (2 / np.mean(window**2)), np.float32)
