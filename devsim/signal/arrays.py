"""Array types, the check on users' audio, and working memory."""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from devsim.errors import AudioError
from devsim.limits import MAX_SAMPLE_VALUE

Samples = NDArray[np.float32]
Floats = NDArray[np.float64]

SILENT_DBFS = -100.0

_buffers = threading.local()


def scratch(name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return this thread's reusable array of that name, valid until the name is asked for again.

    The page faults of a fresh clip-sized array cost as much as the arithmetic done in it.
    """
    size = math.prod(shape)
    buffer: NDArray[Any] | None = getattr(_buffers, name, None)
    if buffer is None or buffer.size < size:
        buffer = np.empty(size, dtype)
        setattr(_buffers, name, buffer)
    return buffer[:size].reshape(shape)


def check_values(samples: NDArray[Any], name: object) -> None:
    """Refuse NaN, infinity and values so large that they cannot be audio."""
    if samples.size and not float(max(samples.max(), -samples.min())) <= MAX_SAMPLE_VALUE:
        raise AudioError(
            f"{name} holds non-finite or huge samples (NaN, infinity or above "
            f"{MAX_SAMPLE_VALUE:g}, where full scale is 1). Export it again."
        )


def as_mono_samples(samples: ArrayLike) -> Samples:
    """Check a user's mono audio, and return it as contiguous float32."""
    array = np.asarray(samples)
    if array.ndim != 1:
        raise AudioError(
            f"The audio has shape {array.shape}; it must be one-dimensional. "
            "Pick a channel, or take the mean of the channels."
        )
    if array.dtype.kind != "f":
        raise AudioError(
            f"The audio has type {array.dtype}; it must be floating point, with full scale at 1."
        )
    check_values(array, "The audio")
    return np.ascontiguousarray(array, np.float32)


def rms_dbfs(samples: NDArray[Any]) -> float:
    """Return the RMS level. Silence is minus infinity."""
    power = float(np.mean(np.square(samples), dtype=np.float64)) if samples.size else 0.0
    return 10 * math.log10(power) if power else -math.inf
