"""The things that are heard. Each returns ``length`` samples at any level, and varies by draw."""

import numpy as np
from numpy.random import Generator

from devsim.signal.arrays import Samples
from devsim.source.sample import RATE
from devsim.source.sample.shapes import (
    about,
    band,
    drift,
    moments,
    scattered,
    struck,
    swelled,
    times,
    tone,
    white_noise,
)

_VOWEL_FORMANTS_HZ = np.array(
    [(730, 1090, 2440), (530, 1840, 2480), (270, 2290, 3010), (570, 840, 2410), (300, 870, 2240)]
)
_PENTATONIC_SEMITONES = (0, 2, 4, 7, 9, 12)


def rumble(rng: Generator, length: int) -> Samples:
    """Wheels and heavy machines."""
    return _noise_bed(rng, length, 50, 220) * drift(rng, length, 1.5, 3)


def ventilation(rng: Generator, length: int) -> Samples:
    """Steady rushing air."""
    return _noise_bed(rng, length, 120, 900)


def wind(rng: Generator, length: int) -> Samples:
    """Gusts in leaves."""
    return _noise_bed(rng, length, 500, 3500) * drift(rng, length, 1.2, 7)


def fountain(rng: Generator, length: int) -> Samples:
    """Splashing water."""
    return _noise_bed(rng, length, 1500, 7000) * drift(rng, length, 0.02, 4)


def traffic(rng: Generator, length: int) -> Samples:
    """Tyres that come and go."""
    return _noise_bed(rng, length, 400, 1400) * drift(rng, length, 1.6, 9)


def engine(rng: Generator, length: int) -> Samples:
    """A diesel that changes speed."""
    harmonics = rng.uniform(0.3, 1, 24) / np.arange(1, 25)
    return tone(about(rng, 48) * drift(rng, length, 2.5, 2.5), harmonics)


def motor(rng: Generator, length: int) -> Samples:
    """The whine of an electric drive."""
    return tone(about(rng, 650, 0.6) * drift(rng, length, 4, 3), rng.uniform(0.1, 1, 4))


def voices(rng: Generator, length: int) -> Samples:
    """A few people talking."""
    speakers = rng.uniform(95, 240, 4)
    syllables = [_syllable(rng, pitch) for pitch in speakers for _ in range(5)]
    consonants = [swelled(_burst(rng, 0.08, 4000, 9000)) * 0.4 for _ in range(3)]
    return scattered(rng, length, syllables + consonants, moments(rng, length, 9, jitter=4))


def footsteps(rng: Generator, length: int) -> Samples:
    """Heels on a hard floor."""
    steps = [struck(_burst(rng, 0.15, 200, 2500), 0.035) for _ in range(3)]
    return scattered(rng, length, steps, moments(rng, length, 3.2, jitter=0.3))


def rails(rng: Generator, length: int) -> Samples:
    """Pairs of wheels over joints in the track."""
    knocks = [struck(_burst(rng, 0.25, 120, 900), 0.06) for _ in range(2)]
    starts = moments(rng, length, 1.2, jitter=0.1)
    return scattered(rng, length, knocks, np.add.outer(starts, [0, about(rng, 0.16)]))


def brakes(rng: Generator, length: int) -> Samples:
    """Steel squealing on steel."""
    pitch, size = about(rng, 3200), len(times(1.2))
    squeals = [swelled(tone(pitch * drift(rng, size, 0.1, 0.2), [1, 0.4, 0.2])) for _ in range(2)]
    return scattered(rng, length, squeals, moments(rng, length, 0.3))


def doors(rng: Generator, length: int) -> Samples:
    """Compressed air let out."""
    hiss = struck(_burst(rng, 1.2, 2500, 10_000), 0.3)
    return scattered(rng, length, [hiss], moments(rng, length, 0.3))


def birds(rng: Generator, length: int) -> Samples:
    """Short phrases of chirps."""
    pitch = about(rng, 3800)
    glides = [
        np.geomspace(about(rng, pitch), about(rng, pitch), len(times(about(rng, 0.08))), dtype="f")
        for _ in range(4)
    ]
    chirps = [swelled(tone(glide, [1, 0.1])) for glide in glides]
    phrase = np.arange(rng.integers(3, 7)) * about(rng, 0.13)
    return scattered(rng, length, chirps, np.add.outer(moments(rng, length, 0.8), phrase))


def music(rng: Generator, length: int) -> Samples:
    """A plucked tune."""
    root, timbre = about(rng, 260), rng.uniform(0.3, 1, 8) / np.arange(1, 9)
    notes = [_note(root * 2 ** (step / 12), timbre, 0.25) for step in _PENTATONIC_SEMITONES]
    return scattered(rng, length, notes, moments(rng, length, 3, jitter=0))


def chime(rng: Generator, length: int) -> Samples:
    """The notes before an announcement."""
    root = about(rng, 700)
    notes = [_note(root * ratio, np.array([1, 0, 0.2]), 0.35) for ratio in (1, 1.26, 1.5)]
    return scattered(rng, length, notes, np.add.outer(moments(rng, length, 0.25), [0, 0.4, 0.8]))


def bell(rng: Generator, length: int) -> Samples:
    """A bell, with its minor third."""
    partials = np.zeros(30)
    partials[[4, 9, 11, 14, 19, 29]] = rng.uniform(0.3, 1, 6)
    stroke = _note(about(rng, 70, 0.8), partials, 0.5)
    return scattered(rng, length, [stroke], moments(rng, length, 0.4, jitter=0.2))


def horn(rng: Generator, length: int) -> Samples:
    """A car's horn."""
    pitch = np.full_like(times(0.5), about(rng, 400))
    blast = swelled(tone(pitch, 1 / np.arange(1, 12)) + tone(pitch * 1.25, 1 / np.arange(1, 9)))
    return scattered(rng, length, [blast], moments(rng, length, 0.2))


def _noise_bed(rng: Generator, length: int, low_hz: float, high_hz: float) -> Samples:
    return band(white_noise(rng, length), about(rng, low_hz), about(rng, high_hz))


def _burst(rng: Generator, seconds: float, low_hz: float, high_hz: float) -> Samples:
    return _noise_bed(rng, round(seconds * RATE), low_hz, high_hz)


def _note(pitch_hz: float, harmonics: np.ndarray, decay_seconds: float) -> Samples:
    pitch = np.full_like(times(5 * decay_seconds), pitch_hz)
    return struck(tone(pitch, harmonics), decay_seconds)


def _syllable(rng: Generator, pitch_hz: float) -> Samples:
    """A gliding pitch whose harmonics follow one vowel's formants."""
    overtones_hz = pitch_hz * np.arange(1, 5000 // pitch_hz)[:, None]
    formants_hz = rng.choice(_VOWEL_FORMANTS_HZ) * about(rng, 1, 0.12)
    harmonics = (1 / (1 + ((overtones_hz - formants_hz) / 110) ** 2) * (1, 0.5, 0.25)).sum(axis=1)
    ends = about(rng, pitch_hz, 0.15), about(rng, pitch_hz, 0.15)
    glide = np.linspace(*ends, len(times(about(rng, 0.2))), dtype=np.float32)
    return swelled(tone(glide, harmonics / np.sqrt(np.sum(harmonics**2)) / 8))
