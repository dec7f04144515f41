"""Fitting a device to pairs whose waveforms do not match, from their spectra and levels alone.

Two recorders that stand apart hear the same scene, but not the same pressure. Mean spectra give
minimum-phase responses and the noise, and the spread of short-term levels gives the compressor.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from devsim.acquire.correction import Correction, Recordings, paired_correction
from devsim.acquire.fit.gain_curve import LevelObjective, compressor_gain, fit_compressor
from devsim.acquire.fit.least_squares import COMPRESSOR_SECONDS
from devsim.acquire.fit.pairs import Excerpt, first_seconds, in_turn
from devsim.acquire.profiles import band_centres, band_densities, clear_of_silence
from devsim.acquire.responses import FittedParts, group_locations, minimum_phase
from devsim.acquire.spectra import SCORED_BAND_HZ, long_term_levels_db
from devsim.parallel import map_with_progress, parallel_map, progress
from devsim.signal.arrays import Floats, Samples
from devsim.signal.response import ImpulseResponse, log_frequencies
from devsim.stages.chain import convolve_clip
from devsim.stages.compressor import Compressor

_PER_OCTAVE = 6
_LOWEST_HZ = 20.0
_GAIN_RANGE_DB = (-80.0, 30.0)  # against the median band
_FRAMES_PER_EXCERPT, _MOST_EXCERPTS = 256, 1000
_SAME_SHAPE_DB = 1.0
_SAFETY = 1.3
_RESPONSE_SECONDS = 200.0
_CLIPS_PER_RESPONSE = 8
_ROUNDS = 4
_MOST_STEP_DB = 6


class _Shape(NamedTuple):
    """A location's gain by band, and the RMS error that its halves suggest, both in dB."""

    excerpts: Sequence[Excerpt]
    gains_db: Floats
    error_db: float


def fit_plain_filter(locations: Sequence[Sequence[Excerpt]]) -> FittedParts:
    """Fit one response and a noise floor to the excerpts of all locations."""
    clips = (excerpt.read_fitted() for excerpt in in_turn(locations)[:_MOST_EXCERPTS])
    pairs = ((clip.source[clip.start :], clip.target[clip.start :]) for clip in clips)
    correction = _correction(pairs, locations[0][0].rate)
    return FittedParts({correction.response: []}, None, correction.noise)


def fit_spectra(locations: Sequence[Sequence[Excerpt]], most: int, jobs: int | None) -> FittedParts:
    """Fit the excerpts of every location. Locations are grouped by spectral shape, not gain."""
    rate = locations[0][0].rate
    with map_with_progress(
        "Studying locations", _shape, locations, unit="steps", jobs=jobs
    ) as done:
        shapes = sorted(done, key=lambda shape: shape.error_db)
    found = group_locations([[shape] for shape in shapes], partial(_distance, rate=rate), most)
    members = sorted(([shapes[i] for i in indices] for _, indices in found), key=len, reverse=True)
    curves = [np.median([shape.gains_db for shape in own], axis=0) for own in members]
    groups = [
        first_seconds([e for shape in own for e in shape.excerpts], _RESPONSE_SECONDS)
        for own in members
    ]
    compressor = None
    with progress("Fitting responses", _ROUNDS, "rounds") as advance:
        for number in range(_ROUNDS):
            if compressor or not number:
                compressor, curves = _with_better_compressor(groups, curves, compressor)
            shortfalls = _shortfalls_db(groups, curves, compressor, jobs)
            curves = list(np.add(curves, np.clip(shortfalls, -_MOST_STEP_DB, _MOST_STEP_DB)))
            advance(1)
    places = [sorted(shape.excerpts[0].pair.location for shape in own) for own in members]

    densities = []

    def before_compression() -> Iterator[tuple[Samples, Samples]]:
        for excerpts, curve in zip(groups, curves, strict=True):
            response = _minimum_phase(curve, rate)
            for excerpt in excerpts:
                clip = excerpt.read_fitted()
                linear = convolve_clip(clip.source, response)
                target = clip.target / compressor_gain(linear, compressor, rate)
                densities.append(band_densities(target, rate, rate).mean(axis=0))
                yield linear[clip.start :], target[clip.start :]

    correction = _correction(before_compression(), rate)
    # So far the target's noise has counted as sound.
    share = 1 - correction.noise_density / (np.median(densities, axis=0) + 1e-30)
    moves_db = np.interp(_centres(rate), band_centres(rate), 10 * np.log10(share.clip(0.01)))
    responses = [_minimum_phase(curve + moves_db, rate) for curve in curves]
    return FittedParts(dict(zip(responses, places, strict=True)), compressor, correction.noise)


def _centres(rate: int) -> Floats:
    return log_frequencies(_LOWEST_HZ, 0.45 * rate, _PER_OCTAVE)


def _gains_db(source: Samples, target: Samples, rate: int) -> Floats:
    before, after = (long_term_levels_db(s, rate, _centres(rate)) for s in (source, target))
    return after - before


def _spread_db(difference_db: Floats, rate: int) -> float:
    centres, (low, high) = _centres(rate), SCORED_BAND_HZ
    return float(np.std(difference_db[(centres >= low) & (centres <= high)]))


def _shape(excerpts: Sequence[Excerpt]) -> _Shape:
    rate, whole, halves = excerpts[0].rate, [], []
    for excerpt in excerpts:
        clip = excerpt.read_fitted()
        source, target = clip.source[clip.start :], clip.target[clip.start :]
        whole.append(_gains_db(source, target, rate))
        middle = (len(source) + 1) // 2
        early = _gains_db(source[:middle], target[:middle], rate)
        halves.append(early - _gains_db(source[middle:], target[middle:], rate))
    error_db = _spread_db(np.mean(halves, axis=0), rate) / 2
    return _Shape(excerpts, np.mean(whole, axis=0), error_db)


def _distance(own: _Shape, leader: _Shape, rate: int) -> float:
    allowed = math.hypot(_SAME_SHAPE_DB, _SAFETY * math.hypot(own.error_db, leader.error_db))
    return _spread_db(own.gains_db - leader.gains_db, rate) / allowed


def _minimum_phase(gains_db: Floats, rate: int) -> ImpulseResponse:
    held_db = np.clip(gains_db, *np.add(np.median(gains_db), _GAIN_RANGE_DB))
    return minimum_phase(_centres(rate), held_db, rate)


def _correction(pairs: Iterable[tuple[Samples, Samples]], rate: int) -> Correction:
    """Return the gains and noise that turn the first of each aligned pair into the second."""
    sources, targets = [], []
    for source, target in pairs:
        # Digital silence hides what the recorder heard.
        heard = np.flatnonzero(clear_of_silence(source, rate) & clear_of_silence(target, rate))
        # Every clip weighs the same, as in the scores, so a short one's frames are repeated.
        places = np.linspace(0, len(heard), _FRAMES_PER_EXCERPT, endpoint=False).astype(int)
        kept = heard[places] if len(heard) else slice(None)
        sources.append(band_densities(source, rate, rate)[kept])
        targets.append(band_densities(target, rate, rate)[kept])
    return paired_correction(Recordings(sources, rate), Recordings(targets, rate))


def _with_better_compressor(
    groups: Sequence[Sequence[Excerpt]], curves: Sequence[Floats], start: Compressor | None
) -> tuple[Compressor | None, list[Floats]]:
    listed = [(n, e) for n, excerpts in enumerate(groups) for e in excerpts[:_CLIPS_PER_RESPONSE]]
    count = len(first_seconds([excerpt for _, excerpt in listed], 2 * COMPRESSOR_SECONDS))
    objectives = []
    for index, excerpt in listed[:count]:
        clip = excerpt.read_fitted()
        linear = convolve_clip(clip.source, _minimum_phase(curves[index], clip.rate))
        objectives.append(LevelObjective(clip, linear, index))
    compressor, scales = fit_compressor(objectives, start)
    # Responses that took no part move as the others do.
    moves_db = np.pad(20 * np.log10(scales), (0, len(curves) - len(scales)), "median")
    return compressor, list(map(np.add, curves, moves_db))


def _shortfalls_db(
    groups: Sequence[Sequence[Excerpt]],
    curves: Sequence[Floats],
    compressor: Compressor | None,
    jobs: int | None,
) -> list[Floats]:
    """Return what each group's predicted spectra lack, by band, given its curve of gains."""
    rate = groups[0][0].rate

    def median_shortfall(index: int) -> Floats:
        response, shortfalls = _minimum_phase(curves[index], rate), []
        for excerpt in groups[index]:
            clip = excerpt.read_fitted()
            output = convolve_clip(clip.source, response)
            output *= compressor_gain(output, compressor, rate)
            shortfalls.append(_gains_db(output[clip.start :], clip.target[clip.start :], rate))
        return np.asarray(np.median(shortfalls, axis=0))

    with parallel_map(median_shortfall, range(len(groups)), jobs=jobs) as medians:
        return list(medians)
