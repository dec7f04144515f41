"""Work in frames of 10 ms, which makes a stage's timing the same at every sample rate."""

from abc import abstractmethod
from functools import lru_cache

import numpy as np

from devsim.signal.arrays import Floats, Samples
from devsim.stages.kernel import kernel
from devsim.stages.stage import Processor

FRAME_MS = 10

_SETTLE_FRAMES = 300


def frame_length(rate: int) -> int:
    """Return the number of samples in a frame."""
    return round(rate * FRAME_MS / 1000)


@lru_cache(maxsize=16)
def sine_window(hop: int) -> Samples:
    """Return a window two hops long, whose squares add up to 1 where it overlaps itself."""
    return np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)).astype(np.float32)


@kernel
def overlap_add(windows: Samples, window: Samples, overlap: Samples, output: Samples) -> None:
    """Write a hop of output for each row. ``overlap`` carries the last row's second half."""
    hop = overlap.size
    falling = window[hop:]
    for k in range(len(windows)):
        frame, head, tail = output[k * hop : (k + 1) * hop], windows[k, :hop], windows[k, hop:]
        for n in range(hop):
            frame[n] = overlap[n] + head[n] * window[n]
        for n in range(hop):
            overlap[n] = tail[n] * falling[n]


class FrameGain(Processor):
    """A gain that follows the power of frames, and looks one frame ahead.

    It has a frame's value at that frame's first sample, and moves in a line to the next one's.
    """

    def __init__(self, rate: int) -> None:
        self._length = frame_length(rate)
        self._held = np.empty(0, np.float32)
        self._held_gain: Floats = np.empty(0)

    @abstractmethod
    def _settle(self, powers: Floats) -> None:
        """Set the state from the mean squares of the frames in the first 3 s."""

    @abstractmethod
    def _gains(self, powers: Floats) -> Floats:
        """Return a linear gain for each of the next frames."""

    def process(self, chunk: Samples, last: bool) -> Samples:
        samples = np.concatenate([self._held, chunk]) if self._held.size else chunk
        end = len(samples) if last else len(samples) - len(samples) % self._length
        powers = _powers(samples[len(self._held_gain) * self._length : end], self._length)
        if powers.size and not self._held_gain.size:
            self._settle(powers[:_SETTLE_FRAMES])
        gains = np.concatenate([self._held_gain, self._gains(powers)])
        done = end if last else max(end - self._length, 0)
        self._held, self._held_gain = samples[done:].copy(), gains[-1:].copy()
        _ramp(samples[:done], gains, self._length)
        return samples[:done]


@kernel
def _powers(samples: Samples, length: int) -> Floats:
    powers = np.empty(-(-samples.size // length))
    for k in range(powers.size):
        frame = samples[k * length : (k + 1) * length]
        total = 0.0
        for n in range(frame.size):
            total += np.float64(frame[n]) ** 2
        powers[k] = total / frame.size
    return powers


@kernel
def _ramp(samples: Samples, gains: Floats, length: int) -> None:
    for k in range(-(-samples.size // length)):
        frame = samples[k * length : (k + 1) * length]
        first = np.float32(gains[k])
        step = np.float32((gains[min(k + 1, gains.size - 1)] - gains[k]) / length)
        for n in range(frame.size):
            frame[n] *= first + step * np.float32(n)
