"""What sounds are built from: noise bands, slow drifts, tones and events scattered in time."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.signal import butter, sosfilt

from devsim.signal.arrays import Samples
from devsim.source.sample import RATE

_CONTROL_STEP = 49  # samples for which a drift holds its value


def times(seconds: float) -> Samples:
    """Return the time of each sample, in seconds."""
    return np.arange(round(seconds * RATE), dtype=np.float32) / np.float32(RATE)


def about(rng: Generator, value: float, octaves: float = 0.4) -> float:
    """Return a value up to ``octaves`` above or below the given one."""
    return float(value * 2 ** rng.uniform(-octaves, octaves))


def white_noise(rng: Generator, length: int) -> Samples:
    """Return uniform noise, which is drawn faster than Gaussian and sounds the same."""
    return rng.random(length, np.float32) - np.float32(0.5)


def band(samples: Samples, low_hz: float, high_hz: float) -> Samples:
    """Keep a band, with gentle slopes of 6 dB per octave."""
    sections = butter(1, (low_hz, high_hz), "bandpass", fs=RATE, output="sos")
    return np.asarray(sosfilt(sections.astype(np.float32), samples), np.float32)


def drift(rng: Generator, length: int, seconds: float, depth_db: float) -> Samples:
    """Return a factor that wanders within ``depth_db`` of 1, turning every ``seconds``."""
    knots = rng.uniform(-depth_db, depth_db, int(length / RATE / seconds) + 2)
    steps = np.linspace(0, len(knots) - 1, length // _CONTROL_STEP + 1)
    factor = 10 ** (np.interp(steps, np.arange(len(knots)), knots) / 20)
    return np.repeat(factor.astype(np.float32), _CONTROL_STEP)[:length]


def tone(pitch_hz: Samples, harmonics: ArrayLike) -> Samples:
    """Return a periodic wave that follows a pitch, with the given harmonic amplitudes."""
    size = 4096
    cycle = np.fft.irfft(np.append(0, harmonics) * -1j, size).astype(np.float32) * size / 2
    position = np.cumsum(pitch_hz * np.float32(size / RATE), dtype=np.float64)
    return np.asarray(cycle[position.astype(np.int64) & (size - 1)], np.float32)


def struck(wave: Samples, decay_seconds: float) -> Samples:
    """Give a wave a quick attack and an exponential decay."""
    time = times(len(wave) / RATE)
    return np.asarray(wave * np.minimum(time * 500, 1) * np.exp(-time / decay_seconds), np.float32)


def swelled(wave: Samples) -> Samples:
    """Fade a wave in and out."""
    return wave * np.sin(np.linspace(0, np.pi, len(wave), dtype=np.float32))


def scattered(rng: Generator, length: int, events: Sequence[Samples], starts: ArrayLike) -> Samples:
    """Play one of the events at each start, in seconds. The track is a loop."""
    track = np.zeros(length + max(map(len, events)), np.float32)
    for start in (np.ravel(starts) * RATE).astype(int) % length:
        event = events[int(rng.integers(len(events)))]
        track[start : start + len(event)] += event * rng.uniform(0.6, 1)
    track[: len(track) - length] += track[length:]
    return track[:length]


def moments(rng: Generator, length: int, per_second: float, jitter: float = 1.0) -> Samples:
    """Return starts in seconds: a steady beat, each moved by up to ``jitter`` of its period."""
    count = max(1, round(about(rng, per_second) * length / RATE))
    beats = np.arange(count) + rng.uniform(0, jitter, count)
    return (beats * length / RATE / count).astype(np.float32)
