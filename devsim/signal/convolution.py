"""Linear convolution by float32 overlap-save, with all of a chunk's blocks in one batched FFT."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from devsim.signal.arrays import Samples, scratch
from devsim.signal.response import ImpulseResponse

FFT_LANES = 4  # numpy transforms this many rows at once, and a remainder by other, slower code

_MIN_OVERLAP = 256
_CACHED_SIZE = 16_384  # larger transforms fall out of the L2 cache

# Each transform allocates its working memory anew. glibc gives large blocks back to the system,
# at a page fault for every 4 kB, until it has seen one freed that is larger still.
np.empty(16 << 20, np.uint8)


def overlap_for(response: ImpulseResponse) -> int:
    """Return the response's length rounded up, so that similar ones share a transform.

    It depends on this response alone, so a device's bytes are the same beside any other devices.
    """
    length = max(len(response.taps), _MIN_OVERLAP)
    step = 1 << (length.bit_length() - 2)
    return -(-length // step) * step


class BlockSpectra:
    """The forward transform of a chunk, for responses of up to ``overlap`` taps.

    It lives in the thread's scratch memory: use one at a time.
    """

    def __init__(self, chunk: Samples, overlap: int) -> None:
        self._overlap = overlap
        self._length = len(chunk)
        rows, self._size = _block_shape(len(chunk), overlap)
        hop = self._size - overlap
        padded = scratch("padded", (overlap + rows * hop,))
        padded[:overlap] = 0
        padded[overlap : overlap + len(chunk)] = chunk
        padded[overlap + len(chunk) :] = 0
        strides = (hop * padded.itemsize, padded.itemsize)
        blocks = np.ndarray((rows, self._size), np.float32, padded, strides=strides)
        self._spectra = scratch("spectra", (rows, self._size // 2 + 1), np.complex64)
        # Unless it scales, numpy transforms float32 in float64, at under half the speed.
        np.fft.rfft(blocks, norm="forward", out=self._spectra)

    def convolved(self, response: ImpulseResponse, slot: int = 0) -> Samples:
        """Return the full convolution, valid until the next call with the same ``slot``."""
        rows, bins = self._spectra.shape
        spectrum = _spectrum(response, self._size)
        result = scratch(f"convolved {slot}", (rows, self._size - self._overlap))
        # Groups of rows go through all three steps while they are in the cache.
        group = FFT_LANES * max(1, 2 * _CACHED_SIZE // self._size)
        for start in range(0, rows, group):
            spectra = self._spectra[start : start + group]
            product = scratch("product", (len(spectra), bins), np.complex64)
            blocks = scratch("blocks", (len(spectra), self._size))
            np.multiply(spectra, spectrum, out=product)
            np.fft.irfft(product, self._size, out=blocks)
            result[start : start + group] = blocks[:, self._overlap :]
        return result.reshape(-1)[: self._length + len(response.taps) - 1]


@lru_cache(maxsize=1024)
def _block_shape(length: int, overlap: int) -> tuple[int, int]:
    """Choose the cheapest number of blocks and transform size."""

    def rows(size: int) -> int:
        return FFT_LANES * math.ceil((length + overlap) / (size - overlap) / FFT_LANES)

    def cost(size: int) -> float:
        return rows(size) * size * math.log2(size) * max(1.0, math.pow(size / _CACHED_SIZE, 0.1))

    sizes = [factor << shift for shift in range(7, 23) for factor in (4, 5, 6, 7)]
    size = min((size for size in sizes if size > overlap), key=cost)
    return rows(size), size


@lru_cache(maxsize=1024)  # holds the consumer pool at one length of clip
def _spectrum(response: ImpulseResponse, size: int) -> NDArray[np.complex64]:
    # The factor undoes the scaling of the forward transform.
    return (np.fft.rfft(response.taps.astype(np.float64), size) * size).astype(np.complex64)
