"""An impulse response, and its change of sample rate."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import soxr

from devsim.errors import DevsimError
from devsim.limits import MAX_RESPONSE_SECONDS, check_rate
from devsim.signal.arrays import Samples, as_mono_samples

_RESAMPLER_TAPS = 256  # longer than soxr's filter, counted at the lower of the two rates


@dataclass(frozen=True, eq=False)
class ImpulseResponse:
    """Mono taps at a sample rate. They are used at the gain that they have here."""

    taps: Samples
    rate: int

    def __post_init__(self) -> None:
        check_rate(self.rate, "The response's sample rate")
        taps = as_mono_samples(self.taps).copy()
        if not taps.any():
            raise DevsimError("The response is empty or all zeros, so it would record silence.")
        taps.flags.writeable = False
        object.__setattr__(self, "taps", taps)
        object.__setattr__(self, "rate", int(self.rate))

    @cached_property
    def peak(self) -> int:
        """The index of the largest absolute tap, which lands at lag zero."""
        return int(np.abs(self.taps).argmax())

    def at_rate(self, rate: int) -> "ImpulseResponse":
        """Return the response at another rate, with its frequency response unchanged."""
        if rate == self.rate:
            return self
        margin = math.ceil(_RESAMPLER_TAPS * max(1, self.rate / rate))
        # The two rates share a sample once in each period, and the peak must fall on one.
        period = self.rate // math.gcd(self.rate, rate)
        alignment = -(margin + self.peak) % period
        padded = np.pad(self.taps.astype(np.float64), (alignment + margin, margin))
        resampled = soxr.resample(padded, self.rate, rate) * (self.rate / rate)
        return ImpulseResponse(resampled[alignment * rate // self.rate :], rate)


def check_response_length(frames: int, rate: int, name: object) -> None:
    """Refuse a response that is too long to be a device's."""
    if frames > MAX_RESPONSE_SECONDS * rate:
        raise DevsimError(
            f"{name} lasts {frames / rate:.1f} s, and a response may last {MAX_RESPONSE_SECONDS} s "
            "at most. Trim it, and check that it is an impulse response and not a recording."
        )
