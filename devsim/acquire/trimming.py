"""Cutting the lead-in and the dead tail off a measured response."""

import numpy as np

from devsim.signal.arrays import Floats
from devsim.signal.response import ImpulseResponse

_NEGLIGIBLE_ENERGY = 1e-7  # of the whole response, at each end
_SILENT_ENERGY = 1e-9
_BLOCK_SECONDS = 0.004
_FEWEST_BLOCKS = 8
_STEADY_RATIO = 1.5
_ABOVE_FLOOR = 4.0
_HIGHEST_FLOOR = 1e-3  # of the power next to the peak


def trimmed(response: ImpulseResponse, *, keep_noise: bool = False) -> ImpulseResponse:
    """Return the response without the silence or steady noise at its ends.

    With ``keep_noise`` only silence goes, so that waveforms stay the same and not just spectra.
    """
    power = np.square(response.taps, dtype=np.float64)
    power /= power.sum()
    block, peak = round(_BLOCK_SECONDS * response.rate), response.peak
    before, after = (
        _reach(side, _SILENT_ENERGY) if keep_noise else _above_noise(side, block)
        for side in (power[peak::-1], power[peak:])
    )
    return ImpulseResponse(response.taps[peak + 1 - before : peak + after], response.rate)


def _reach(power: Floats, energy: float) -> int:
    """Return how many taps, counting outwards from the peak, leave out only that much energy."""
    return max(1, int(np.count_nonzero(np.cumsum(power[::-1]) > energy)))


def _above_noise(power: Floats, block: int) -> int:
    length = _reach(power, _NEGLIGIBLE_ENERGY)
    blocks = power[: length // block * block].reshape(-1, block).mean(axis=1)
    if len(blocks) < _FEWEST_BLOCKS:
        return length
    _, second, _, last = (float(np.median(quarter)) for quarter in np.array_split(blocks, 4))
    # A tail that still decays is the device's own. One that stays level is noise.
    if second > _STEADY_RATIO * last or not 0 < last < _HIGHEST_FLOOR * blocks[0]:
        return length
    return min(length, (int(np.flatnonzero(blocks > _ABOVE_FLOOR * last)[-1]) + 2) * block)
