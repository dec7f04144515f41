"""A device's noise floor: hiss with a spectrum, and mains hum.

Hiss is made in the frequency domain, in overlapping windows. Each bin's value is a hash of its
position (SplitMix64), so the noise depends neither on numpy's generators nor on the chunks.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from devsim.errors import DevsimError
from devsim.limits import MAX_RATE
from devsim.signal.arrays import Floats, Samples, scratch
from devsim.signal.convolution import FFT_LANES
from devsim.stages.frames import overlap_add, sine_window
from devsim.stages.kernel import kernel
from devsim.stages.stage import LEVEL_RANGE_DBFS, ClipContext, Processor, Stage

f32 = np.float32
u64 = np.uint64

BAND_HZ = 22_050.0

_MAX_POINTS = 4096
_LEAST_HOP_SECONDS = 0.05  # bins are then 10 Hz apart, or less
_GROUP_SAMPLES = 1 << 15
_BIN_STEPS = 8  # points at which a bin's share of the spectrum is taken
_BYTES_DEVIATION = math.sqrt(4 * (256**2 - 1) / 12)  # of the sum of four uniform bytes
_HUM_HARMONICS = 12
_CYCLE_BITS = 14
_OCTAVES_HZ = tuple(1000 * 2.0**octave for octave in range(-5, 5))


@dataclass(frozen=True)
class Noise(Stage):
    """Adds hiss whose RMS from 0 to 22.05 kHz is ``level_dbfs``. There is none above that band.

    The density is the same at every sample rate, so a rate under 44.1 kHz gets only the part that
    its band reaches: white noise measures 4.4 dB less at 16 kHz.

    ``spectrum_db`` is the density's shape at ``frequencies_hz``. It runs straight between them on
    a log axis, and level beyond them. Without it the hiss is white. ``hum_dbfs`` is the RMS of
    hum at ``hum_hz``, with 12 harmonics that fall by 6 dB an octave.

    With ``spread_db``, each location has its own hiss: the density at every octave from 31 Hz to
    16 kHz moves by its own normal draw, with that deviation. Each octave keeps its mean in dB, so
    the whole is a little louder than ``level_dbfs`` on average.
    """

    table: ClassVar[str] = "noise"

    level_dbfs: float
    frequencies_hz: tuple[float, ...] = ()
    spectrum_db: tuple[float, ...] = ()
    hum_dbfs: float | None = None
    hum_hz: float = 50.0
    spread_db: float | None = None

    def __post_init__(self) -> None:
        self._check(level_dbfs=LEVEL_RANGE_DBFS, hum_dbfs=LEVEL_RANGE_DBFS, hum_hz=(10, 1000))
        self._check(spread_db=(0, 20))
        for key, span in (("frequencies_hz", (1, MAX_RATE)), ("spectrum_db", (-300, 300))):
            values = getattr(self, key)
            if not isinstance(values, tuple | list | np.ndarray) or len(values) > _MAX_POINTS:
                raise DevsimError(
                    f"`{key}` in [noise] must be a list of {_MAX_POINTS:,} numbers at most."
                )
            object.__setattr__(self, key, tuple(self._number(key, v, span) for v in values))
        if len(self.frequencies_hz) != len(self.spectrum_db):
            raise DevsimError(
                f"[noise] has {len(self.frequencies_hz)} `frequencies_hz` and "
                f"{len(self.spectrum_db)} values of `spectrum_db`. Give one for each frequency."
            )
        if any(low >= high for low, high in pairwise(self.frequencies_hz)):
            raise DevsimError("`frequencies_hz` in [noise] must rise. Sort them, with no repeats.")

    @classmethod
    def from_density(cls, frequencies_hz: ArrayLike, density_db: ArrayLike) -> Self:
        """Return the hiss that has this one-sided density, in dBFS per hertz."""
        hz, density = (tuple(np.asarray(v, float).tolist()) for v in (frequencies_hz, density_db))
        return cls(_band_power_db(hz, density), hz, density)

    def density_db(self, hz: Floats) -> Floats:
        """Return the hiss's one-sided density in dBFS per hertz, at frequencies in its band."""
        offset_db = self.level_dbfs - _band_power_db(self.frequencies_hz, self.spectrum_db)
        return _shape_db(hz, self.frequencies_hz, self.spectrum_db) + offset_db

    def start(self, context: ClipContext) -> Processor:
        return _Adding(self, context)

    def varies_by_location(self) -> bool:
        return bool(self.spread_db)

    def describe(self) -> str:
        text = f"{'shaped' if self.spectrum_db else 'white'} noise at {self.level_dbfs:g} dBFS"
        if self.spread_db:
            text += f", whose octaves vary by {self.spread_db:g} dB over locations"
        if self.hum_dbfs is not None:
            text += f", and {self.hum_hz:g} Hz hum at {self.hum_dbfs:g} dBFS"
        return text


def _shape_db(hz: Floats, points_hz: tuple[float, ...], points_db: tuple[float, ...]) -> Floats:
    if not points_hz:
        return np.zeros_like(hz)
    return np.asarray(np.interp(np.log(np.maximum(hz, 1)), np.log(points_hz), points_db))


@lru_cache(maxsize=1024)
def _band_power_db(points_hz: tuple[float, ...], points_db: tuple[float, ...]) -> float:
    edges = np.concatenate([[0], np.geomspace(1, BAND_HZ, 4096)])
    density = 10 ** (_shape_db((edges[1:] + edges[:-1]) / 2, points_hz, points_db) / 10)
    return 10 * math.log10(np.sum(density * np.diff(edges)))


@lru_cache(maxsize=1024)
def _bin_scales(noise: Noise, rate: int) -> Samples:
    """Return what turns a sum of random bytes into each bin's real or imaginary part."""
    hop = 1 << math.ceil(math.log2(rate * _LEAST_HOP_SECONDS))
    steps = (np.arange(_BIN_STEPS) + 0.5) / _BIN_STEPS - 0.5
    hz = np.abs(np.arange(hop + 1)[:, None] + steps) * rate / (2 * hop)
    density = np.where(hz < BAND_HZ, 10 ** (noise.density_db(hz) / 10), 0).mean(axis=1)
    variance = density * rate / 4
    variance[[0, -1]] *= 2  # these two bins have no imaginary part
    return np.asarray(np.sqrt(variance) / _BYTES_DEVIATION, f32)


@lru_cache(maxsize=16)
def _hum_cycle(harmonics: int) -> Samples:
    """Return one period of hum with unit RMS, less the harmonics that the rate cannot hold."""
    orders = np.arange(1, _HUM_HARMONICS + 1)[:, None]
    angles = 2 * np.pi * np.arange(1 << _CYCLE_BITS) / (1 << _CYCLE_BITS)
    # Schroeder's phases keep the harmonics from adding up to a spike.
    waves = np.sin(orders * angles + np.pi * orders**2 / _HUM_HARMONICS) / orders
    return np.asarray(waves[:harmonics].sum(axis=0) / np.sqrt(np.sum(0.5 / orders**2)), f32)


class _Adding(Processor):
    def __init__(self, noise: Noise, context: ClipContext) -> None:
        self._noise, self._rate = noise, context.rate
        self._scales = _bin_scales(noise, context.rate)
        self._hop = len(self._scales) - 1
        if noise.spread_db:
            draws_db = (context.location_draw_db(noise.spread_db, "hiss", hz) for hz in _OCTAVES_HZ)
            hz = np.arange(self._hop + 1, dtype=np.float64) * (self._rate / 2 / self._hop)
            moves_db = _shape_db(hz, _OCTAVES_HZ, tuple(draws_db))
            self._scales = (self._scales * np.exp(moves_db * (math.log(10) / 20))).astype(f32)
        self._counter = context.clip_hash("hiss", context.channel)
        self._hum_phase = context.clip_hash("hum")
        self._overlap = np.zeros(self._hop, f32)
        self._spare = np.empty(0, f32)
        self._to_skip = self._hop  # the first window fades in

    def process(self, chunk: Samples, last: bool) -> Samples:
        rest = chunk
        while rest.size:
            if not self._spare.size:
                self._spare = self._hiss(min(len(rest), _GROUP_SAMPLES))
            count = min(len(rest), len(self._spare))
            rest[:count] += self._spare[:count]
            rest, self._spare = rest[count:], self._spare[count:]
        if self._noise.hum_dbfs is not None:
            self._hum(chunk, self._noise.hum_hz, 10 ** (self._noise.hum_dbfs / 20))
        return chunk

    def _hiss(self, at_least: int) -> Samples:
        hop, skip = self._hop, self._to_skip
        rows = FFT_LANES * math.ceil((at_least + skip) / hop / FFT_LANES)
        spectra = scratch("noise spectra", (rows, hop + 1), np.complex64)
        windows = scratch("noise windows", (rows, 2 * hop))
        _draw(spectra.view(f32), self._scales, u64(self._counter))
        np.fft.irfft(spectra, 2 * hop, norm="ortho", out=windows)
        hiss = np.empty(rows * hop, f32)
        overlap_add(windows, sine_window(hop), self._overlap, hiss)
        self._counter, self._to_skip = (self._counter + spectra.size) % 2**64, 0
        return hiss[skip:]

    def _hum(self, chunk: Samples, hz: float, level: float) -> None:
        cycle = _hum_cycle(min(math.ceil(self._rate / 2 / hz) - 1, _HUM_HARMONICS))
        step = round(hz / self._rate * 2**64) % 2**64
        _add_cycle(chunk, cycle, f32(level), u64(self._hum_phase), u64(step))
        self._hum_phase = (self._hum_phase + step * len(chunk)) % 2**64


@kernel
def _draw(spectra: Samples, scales: Samples, counter: u64) -> None:
    """Fill rows of real and imaginary parts. Each is the sum of four bytes of a hash."""
    for k in range(len(spectra)):
        row = spectra[k]
        for n in range(scales.size):
            z = (counter + u64(k * scales.size + n)) * u64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
            z ^= z >> u64(31)
            z = (z & u64(0x00FF00FF00FF00FF)) + ((z >> u64(8)) & u64(0x00FF00FF00FF00FF))
            z += z >> u64(16)
            row[2 * n] = scales[n] * f32(np.int32(z & u64(0xFFFF)) - 510)
            row[2 * n + 1] = scales[n] * f32(np.int32((z >> u64(32)) & u64(0xFFFF)) - 510)


@kernel
def _add_cycle(samples: Samples, cycle: Samples, level: f32, phase: u64, step: u64) -> None:
    for n in range(samples.size):
        samples[n] += level * cycle[(phase + u64(n) * step) >> u64(64 - _CYCLE_BITS)]
