"""A device's compressor: its settings, and its work on a clip.

``dynamics`` imports numba, so it is loaded only when there is audio to compress.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from devsim.hashing import canonical
from devsim.limits import MAX_GAIN_DB, check_range
from devsim.signal.arrays import Floats, Samples
from devsim.stages.stage import ClipContext, Processor, Stage

SETTLE_SECONDS = 0.25
GAIN_REDUCTION = "gain_reduction_db"
LANES = 4

_NO_SAMPLES = np.empty(0, np.float32)
_RELEASED_KEYS = "threshold_db ratio knee_db attack_ms release_ms makeup_db"
_RANGES = {
    "threshold_db": (-400.0, 400.0),
    "ratio": (1.0, math.inf),
    "knee_db": (0.0, 100.0),
    "attack_ms": (0.0, 60_000.0),
    "release_ms": (0.0, 60_000.0),
    "makeup_db": (-MAX_GAIN_DB, MAX_GAIN_DB),
    "reference_dbfs": (-140.0, 20.0),
}


class Coefficients(NamedTuple):
    """A compressor at one sample rate. ``attack`` and ``release`` are the smoother's poles."""

    threshold_db: float
    slope: float
    knee_db: float
    attack: float
    release: float
    makeup_db: float
    settle_samples: int


@dataclass(frozen=True)
class Compressor(Stage):
    """A feed-forward compressor with a soft knee, which smooths its gain per sample in dB.

    Args:
        threshold_db: The level above which it compresses, in dBFS.
        ratio: Decibels of input for each one of output above the threshold, from 1 to infinity.
        knee_db: The width of the bend around the threshold.
        attack_ms: The time constant of a rising reduction.
        release_ms: The time constant of a falling one.
        makeup_db: A gain after compression.
        reference_dbfs: The level of the corpus that the threshold was set for.
    """

    table: ClassVar[str] = "compressor"
    required_keys: ClassVar[tuple[str, ...]] = tuple(_RELEASED_KEYS.split())
    is_random: ClassVar[bool] = False

    threshold_db: float
    ratio: float
    knee_db: float = 0.0
    attack_ms: float = 5.0
    release_ms: float = 120.0
    makeup_db: float = 0.0
    reference_dbfs: float | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                check_range(f"The compressor's {name}", value, low, high)
                object.__setattr__(self, name, float(value))

    def start(self, context: ClipContext) -> Processor:
        return Compressing(self.coefficients(context.rate))

    def describe(self) -> str:
        text = (
            f"{self.ratio:.3g}:1 above {self.threshold_db:.1f} dB, knee {self.knee_db:.1f} dB, "
            f"attack {self.attack_ms:.1f} ms, release {self.release_ms:.0f} ms, "
            f"make-up {self.makeup_db:.1f} dB"
        )
        if self.reference_dbfs is None:
            return text
        return f"{text}; set for a corpus at {self.reference_dbfs:.1f} dBFS"

    def canonical(self) -> str:
        return canonical("Compressor", self, f"{_RELEASED_KEYS} reference_dbfs")

    def reference(self, device_reference_dbfs: float | None) -> float | None:
        return device_reference_dbfs if self.reference_dbfs is None else self.reference_dbfs

    def shifted(self, shift_db: float) -> Self:
        return replace(self, threshold_db=self.threshold_db + shift_db, reference_dbfs=None)

    def coefficients(self, rate: int) -> Coefficients:
        """Return the numbers that the kernels need at this sample rate."""
        attack, release = (
            math.exp(-1000 / (time_ms * rate)) if time_ms else 0.0
            for time_ms in (self.attack_ms, self.release_ms)
        )
        slope, settle = 1 - 1 / self.ratio, int(SETTLE_SECONDS * rate)
        return Coefficients(
            self.threshold_db, slope, self.knee_db, attack, release, self.makeup_db, settle
        )

    def output_level_db(self, level_db: ArrayLike) -> Floats:
        """Return the static curve: the output level for each constant input level."""
        levels = np.asarray(level_db, np.float64)
        amplitudes = (10 ** (levels.ravel() / 20)).astype(np.float32)
        reduction = _static_reduction_db(amplitudes, self.coefficients(1))
        return levels - reduction.reshape(levels.shape) + self.makeup_db

    def reduction_db(self, samples: Samples, rate: int) -> Samples:
        """Return the smoothed gain reduction at each sample of a clip, before make-up gain."""
        samples, c = np.ascontiguousarray(samples, np.float32), self.coefficients(rate)
        reduction = _static_reduction_db(samples, c)
        start_db = _settled_db([samples[: c.settle_samples].copy()], _settings([c]))[0]
        _kernels().smooth(reduction, start_db, c.attack, c.release)
        return reduction


class Compressing(Processor):
    """A compressor at work on one clip."""

    def __init__(self, coefficients: Coefficients) -> None:
        self._coefficients = coefficients
        self._reduction_db: float | None = None
        self._total_db, self._frames = 0.0, 0

    def process(self, chunk: Samples, last: bool) -> Samples:
        self.together([(self, chunk)])
        return chunk

    @staticmethod
    def together(work: "Sequence[tuple[Compressing, Samples]]") -> None:
        """Compress up to ``LANES`` chunks in place, in little more time than one takes."""
        settings = _settings([processor._coefficients for processor, _ in work])
        heads = [
            chunk[: p._coefficients.settle_samples] if p._reduction_db is None else _NO_SAMPLES
            for p, chunk in work
        ]
        states = _settled_db(heads, settings)
        for lane, (processor, _) in enumerate(work):
            if processor._reduction_db is not None:
                states[lane] = processor._reduction_db
        sums_db = _kernels().compress(_four([chunk for _, chunk in work]), settings, states, False)
        for lane, (processor, chunk) in enumerate(work):
            processor._reduction_db = float(states[lane])
            processor._total_db += float(sums_db[lane])
            processor._frames += len(chunk)

    def statistics(self) -> dict[str, float]:
        return {GAIN_REDUCTION: self._total_db / max(self._frames, 1)}


def _static_reduction_db(samples: Samples, c: Coefficients) -> Samples:
    reduction = np.empty_like(samples)
    _kernels().static_curve(samples, reduction, c.threshold_db, c.slope, c.knee_db)
    return reduction


def _settings(coefficients: Sequence[Coefficients]) -> Floats:
    settings = np.zeros((LANES, len(Coefficients._fields)))
    settings[: len(coefficients)] = coefficients
    return settings


def _four(chunks: Sequence[Samples]) -> tuple[Samples, ...]:
    return (*chunks, *[_NO_SAMPLES] * (LANES - len(chunks)))


def _settled_db(heads: Sequence[Samples], settings: Floats) -> Floats:
    """Return the reduction that each clip's head leaves: from it, no clip opens with a burst."""
    states = np.zeros(LANES)
    _kernels().compress(_four(heads), settings, states, True)
    return states


@cache
def _kernels() -> ModuleType:
    from devsim.stages import dynamics

    return dynamics
