"""Fitting a device to pairs whose waveforms match.

A few clips, each with a response of its own, give the compressor. With it, every location gets a
short response, and like ones are grouped. Each group's long response and the compressor are then
refined in turn, and groups that prove equal are merged.
"""

import math
from collections.abc import Sequence
from functools import partial
from statistics import mode
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from devsim.acquire.correction import noise_stage, steady_density
from devsim.acquire.fit.alignment import FITTED_SHARE
from devsim.acquire.fit.least_squares import (
    COMPRESSOR_SECONDS,
    ResponseEstimate,
    Solution,
    UnknownResponse,
    alternate,
    fit_response,
    lead_of,
    residual_frames,
    resized,
    tap_count,
)
from devsim.acquire.fit.pairs import Excerpt, first_seconds
from devsim.acquire.responses import FittedParts, group_locations
from devsim.acquire.spectra import faded
from devsim.parallel import map_with_progress
from devsim.signal.arrays import Samples
from devsim.signal.response import ImpulseResponse
from devsim.stages.compressor import Compressor

_SAFETY = 6.0  # times the variance that noise alone would give
_INDISTINCT = 10 ** (-45 / 10)  # of the response's own power
_SAME_MISFIT = 0.42
_FLAT_BELOW_HZ = 300.0
_SMALLEST_GAIN_STEP = 0.01

_SHORT_SECONDS = 0.09
_LONG_SECONDS = 0.55
_SAMPLES_PER_TAP = 10
_RESPONSE_SECONDS = 80.0  # of audio behind each response
_NOISE_EXCERPTS = 8  # of each response
_NEAR_LAG = 32


class _Signature(NamedTuple):
    """A frequency response, the squared error that it may have, and its clips' error share."""

    spectrum: NDArray[np.complex64]
    tolerance: Samples
    residual: float
    rate: int

    @classmethod
    def of(cls, estimate: ResponseEstimate, rate: int) -> "_Signature":
        """Return the signature of an estimate, at the resolution of a short response."""
        length = tap_count(_SHORT_SECONDS, rate)
        taps = resized(estimate.taps, min(length, len(estimate.taps)))
        # The outermost taps stand in for those that were cut off, and vary from clip to clip.
        lead = lead_of(len(taps))
        taps[:lead] *= faded(2 * lead, lead // 2)[:lead]
        taps[lead:] *= faded(2 * (len(taps) - lead), len(taps) // 2)[len(taps) - lead :]
        spectrum = fft.rfft(resized(taps, length))
        variance = estimate.equations.uncertainty * len(taps)
        grid = np.linspace(0, len(variance) - 1, len(spectrum))
        tolerance = _SAFETY * np.interp(grid, np.arange(len(variance)), variance)
        tolerance += _INDISTINCT * ndimage.uniform_filter1d(np.abs(spectrum) ** 2, 9)
        residual = float(np.median(estimate.residuals))
        return cls(spectrum.astype(np.complex64), tolerance.astype(np.float32), residual, rate)

    def shift_from(self, other: "_Signature") -> int:
        """Return how many samples later this response is than the other."""
        cross = self.spectrum * other.spectrum.conj()
        size = np.abs(cross)
        correlation = fft.irfft(cross / (size + self.tolerance + other.tolerance + 1e-30))
        half = len(correlation) // 2
        return (int(correlation.argmax()) + half) % len(correlation) - half

    def distance(self, other: "_Signature") -> float:
        """Return the misfit, whatever the delay. Up to 1, the two may be the same response."""
        turns = np.linspace(0, 0.5, len(self.spectrum), dtype=np.float32)
        own = self.spectrum * np.exp(np.complex64(2j * np.pi * self.shift_from(other)) * turns)
        weights = 1 / (turns * self.rate + _FLAT_BELOW_HZ)
        power = np.abs(other.spectrum) ** 2
        trust = weights / (self.tolerance + other.tolerance + 1e-30)
        gain = float(trust @ (own * other.spectrum.conj()).real / (trust @ power + 1e-30))
        # The compressor is known only as well as the waveforms match, and gain depends on it.
        slack = 1 + _SMALLEST_GAIN_STEP + 1.5 * math.sqrt(max(self.residual, other.residual))
        gain = min(max(gain, 1 / slack), slack)
        tolerance = self.tolerance + gain**2 * other.tolerance + 1e-30
        misfit = np.log1p(np.abs(own - gain * other.spectrum) ** 2 / tolerance)
        return float(weights @ misfit / weights.sum()) / _SAME_MISFIT


class _Studied(NamedTuple):
    """Excerpts on one lag, and the response that they gave."""

    excerpts: Sequence[Excerpt]
    signature: _Signature


def fit_waveforms(
    coherent: Sequence[Excerpt], locations: Sequence[Sequence[Excerpt]], most: int, jobs: int | None
) -> FittedParts:
    """Fit aligned excerpts: ``coherent`` ones for the compressor, then every location's."""
    singles = [[e] for e in first_seconds(coherent, COMPRESSOR_SECONDS / FITTED_SHARE)]
    compressor = _solve("Fitting the compressor", singles, None, jobs, final=False).compressor
    study = partial(_study, compressor)
    with map_with_progress("Studying locations", study, locations, unit="steps", jobs=jobs) as done:
        studied = list(done)
    groups = _grouped(studied, 2 * most)
    solution = _solve("Fitting responses", groups, compressor, jobs, final=True)
    merged = _grouped(_each_alone(groups, solution), most)
    if len(merged) < len(groups):
        groups = merged
        solution = _solve("Merging responses", groups, solution.compressor, jobs, final=True)
    places = [sorted({excerpt.pair.location for excerpt in excerpts}) for excerpts in groups]
    responses = dict(zip(_on_one_lag(solution, groups), places, strict=True))
    unexplained = (
        residual_frames(excerpt.read_fitted(), estimate, solution.compressor)
        for excerpts, estimate in zip(groups, solution.estimates, strict=True)
        for excerpt in excerpts[:_NOISE_EXCERPTS]
    )
    density = steady_density(list(unexplained))
    return FittedParts(responses, solution.compressor, noise_stage(density, groups[0][0].rate))


def _length(excerpts: Sequence[Excerpt], seconds: float) -> int:
    """Return the number of taps that so much audio can decide, up to ``seconds`` of them."""
    lengths = [excerpt.seconds for excerpt in excerpts]
    seconds = min(seconds, sum(lengths) / _SAMPLES_PER_TAP, max(lengths) / 4)
    return tap_count(seconds, excerpts[0].rate)


def _solve(
    title: str,
    groups: Sequence[Sequence[Excerpt]],
    compressor: Compressor | None,
    jobs: int | None,
    *,
    final: bool,
) -> Solution:
    unknowns = []
    for excerpts in groups:
        chosen = first_seconds(excerpts, _RESPONSE_SECONDS)
        length = _length(chosen, _LONG_SECONDS if final else _SHORT_SECONDS)
        unknowns.append(UnknownResponse([excerpt.read_fitted for excerpt in chosen], length))
    return alternate(title, unknowns, compressor, jobs, search=not final, denoise=final)


def _study(compressor: Compressor | None, excerpts: Sequence[Excerpt]) -> list[_Studied]:
    studied = []
    for excerpt in excerpts:
        length, rounds = _length([excerpt], _SHORT_SECONDS), 4 if compressor else 2
        estimate = fit_response([excerpt.read_fitted()], compressor, length, rounds)
        studied.append(_Studied([excerpt], _Signature.of(estimate, excerpt.rate)))
    return sorted(studied, key=lambda one: one.signature.residual)


def _each_alone(groups: Sequence[Sequence[Excerpt]], solution: Solution) -> list[list[_Studied]]:
    fitted = zip(groups, solution.estimates, strict=True)
    return [[_Studied(own, _Signature.of(estimate, own[0].rate))] for own, estimate in fitted]


def _grouped(locations: Sequence[Sequence[_Studied]], most: int) -> list[list[Excerpt]]:
    """Return each group's excerpts, with lags that bring them to their leader's response."""

    def distance(own: _Studied, leader: _Studied) -> float:
        return own.signature.distance(leader.signature)

    ordered = sorted(locations, key=lambda own: own[0].signature.residual)
    groups = []
    for leader, members in group_locations(ordered, distance, most):
        excerpts = []
        for own in (own for index in members for own in ordered[index]):
            shift = own.signature.shift_from(leader.signature)
            excerpts += [excerpt._replace(lag=excerpt.lag + shift) for excerpt in own.excerpts]
        groups.append(excerpts)
    return sorted(groups, key=len, reverse=True)


def _on_one_lag(solution: Solution, groups: Sequence[Sequence[Excerpt]]) -> list[ImpulseResponse]:
    """Return the responses, with their peaks at one lag as far as the clips allow."""
    peaks = [int(np.abs(estimate.taps).argmax()) for estimate in solution.estimates]
    lags = [
        mode(excerpt.lag for excerpt in excerpts) + peak - lead_of(len(estimate.taps))
        for excerpts, peak, estimate in zip(groups, peaks, solution.estimates, strict=True)
    ]
    common = 0 if min(map(abs, lags)) <= _NEAR_LAG else mode(lags)
    responses = []
    for estimate, peak, lag in zip(solution.estimates, peaks, lags, strict=True):
        near = abs(lag - common) <= _NEAR_LAG
        taps = estimate.with_peak_at(peak + common - lag).taps if near else estimate.taps
        responses.append(ImpulseResponse(taps.astype(np.float32), groups[0][0].rate))
    return responses
