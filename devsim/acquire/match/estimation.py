"""A device from unpaired excerpts: response, gain and noise, then clipping, suppressor and gate."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from devsim.acquire.correction import Correction, Recordings, unpaired_correction
from devsim.acquire.match.sampling import Excerpt
from devsim.acquire.match.spread import (
    Group,
    background_spread_db,
    background_variance,
    with_spreads,
)
from devsim.acquire.profiles import (
    Profile,
    band_densities,
    digital_silence,
    fifth_of,
    level_within_dbfs,
    total_db,
)
from devsim.devices.device import Device
from devsim.signal.arrays import Floats, Samples
from devsim.stages.gate import Gate
from devsim.stages.overload import Overload
from devsim.stages.suppressor import Suppressor

_LEAST_MUTED_SHARE = 0.04
_LEAST_GATED_SHARE = 0.25  # of the excerpts: a gate is at work throughout, and a dropout is rare
_PROBES = 16
_STEP_DB = 1.0
_GATE_RANGE_DBFS = (-110.0, -10.0)
# Without `below_peak_db`, a talker who is quieter than the target's would be muted altogether.
_GATE = Gate(hold_ms=60, release_ms=20, below_peak_db=15)
_OPEN_GATE = Gate(threshold_dbfs=-200)
_LEAST_CUT_SHARE, _LONGEST_CUT_MS = 0.02, 4000
_FAINTEST_RESIDUE_DBFS = -130.0

_DEEPEST_DB, _MOST_DEPTH_PER_DB = 48.0, 3.0
_MARGIN_PER_DB = 0.25  # without a margin, the stray tones that are left set the floor

_TOP_QUANTILE = 0.95
_SAME_CEILING = 0.9  # about 1 dB
_LEAST_CLIPPED_SHARE = 0.02


class Matcher:
    """Makes devices that turn these excerpts of a corpus at ``level_dbfs`` into others."""

    def __init__(self, source: Sequence[Excerpt], rate: int, level_dbfs: float | None) -> None:
        self._source, self._rate, self._level_dbfs = source, rate, level_dbfs
        self._recordings = Recordings([e.profile.frames for e in source], rate)
        self._muted_share = _muted_share([e.profile for e in source])
        self._cut_share = np.mean([e.profile.muted_end_seconds > 0 for e in source])

    def group(self, targets: Collection[Sequence[Excerpt]]) -> Group:
        """Return what several recorders' excerpts have in common."""
        _, correction = self._correction([excerpt.profile for excerpt in chain(*targets)], None)
        each = (Recordings([e.profile.frames for e in own], self._rate) for own in targets)
        return Group(correction, len(targets), background_variance(each))

    def device(self, name: str, target: Sequence[Excerpt], group: Group | None) -> Device:
        """Return the device that is like the target.

        Alone, it is the best estimate. One of a ``group`` leans toward it, and gets spreads.
        """
        profiles = [excerpt.profile for excerpt in target]
        recordings, correction = self._correction(profiles, group.correction if group else None)
        seconds, limit_hz = sum(p.seconds for p in profiles), correction.band_limit_hz
        description = f"Matched to {seconds:,.0f} s of unpaired audio."
        if limit_hz:
            description += f" Its band ends near {limit_hz / 1000:.1f} kHz."
        device = correction.device(name, self._level_dbfs)
        device = replace(device, description=description, overload=_overload(profiles))
        if correction.excess_db:
            device = replace(device, suppressor=self._suppressor(device, correction.excess_db))
        gated = _muted_share(profiles) - self._muted_share >= _LEAST_MUTED_SHARE
        device = replace(
            device, gate=self._gate(device, profiles) if gated else self._cut(profiles)
        )
        if not group:
            return device
        if device.noise and not gated:  # a louder background would hold the gate open
            spread_db = background_spread_db(recordings, group)
            device = replace(device, noise=replace(device.noise, spread_db=spread_db))
        return with_spreads(device, correction, group)

    def _correction(
        self, target: Sequence[Profile], group: Correction | None
    ) -> tuple[Recordings, Correction]:
        recordings = Recordings([profile.frames for profile in target], self._rate)
        muted_share = max(_muted_share(target) - self._muted_share, 0)
        return recordings, unpaired_correction(self._recordings, recordings, group, muted_share)

    @cached_property
    def _probes(self) -> list[tuple[Samples, int]]:
        """A few excerpts that stand for all, from the quietest pauses to the loudest."""
        order = np.argsort(self._recordings.quiet_db.mean(axis=1), kind="stable")
        parts = np.array_split(order, min(_PROBES, len(order)))
        chosen = (self._source[part[len(part) // 2]] for part in parts)
        return [(excerpt.read(), excerpt.rate) for excerpt in chosen]

    def _gate(self, device: Device, target: Sequence[Profile]) -> Gate | None:
        """Return the gate that mutes as much of the source, and leaves as faint a residue."""
        muted_share = _muted_share(target)

        def mutes_enough(threshold_dbfs: float) -> bool:
            gated = replace(device, gate=replace(_GATE, threshold_dbfs=threshold_dbfs))
            shares = [digital_silence(gated.record(*p), p[1]).mean() for p in self._probes]
            return bool(np.mean(shares) >= muted_share)

        gate = replace(_GATE, threshold_dbfs=_least(mutes_enough, *_GATE_RANGE_DBFS))
        residue_dbfs = _upper_quartile([profile.residue_dbfs for profile in target])
        if residue_dbfs < _FAINTEST_RESIDUE_DBFS:
            return gate
        gated, lost_dbfs = replace(device, gate=gate), []
        for samples, rate in self._probes:
            shut = gated.record(samples, rate) == 0
            lost_dbfs.append(level_within_dbfs(device.record(samples, rate), shut, rate))
        depth_db = _upper_quartile(lost_dbfs) - residue_dbfs
        return replace(gate, depth_db=round(depth_db, 1)) if depth_db > 0 else None

    def _cut(self, target: Sequence[Profile]) -> Gate | None:
        """Return a gate that only cuts ends, if more of the target's clips end in padding."""
        cuts_ms = [1000 * p.muted_end_seconds for p in target if p.muted_end_seconds]
        share = len(cuts_ms) / len(target) - self._cut_share
        if share < _LEAST_CUT_SHARE:
            return None
        longest_ms = min(2 * float(np.mean(cuts_ms)), _LONGEST_CUT_MS)  # of an even draw
        return replace(_OPEN_GATE, cut_percent=round(100 * share), cut_ms=round(longest_ms))

    def _suppressor(self, device: Device, drop_db: float) -> Suppressor | None:
        """Return the suppressor that lowers the source's pauses so far, if one can."""
        wanted_db = self._pauses_db(device) - drop_db

        def suppressor(depth_db: float) -> Suppressor:
            return Suppressor(depth_db, round(_MARGIN_PER_DB * depth_db, 1))

        def lowers_enough(depth_db: float) -> bool:
            got_db = self._pauses_db(replace(device, suppressor=suppressor(depth_db)))
            return bool(np.median(got_db - wanted_db) <= 0)

        deepest_db = min(_MOST_DEPTH_PER_DB * drop_db, _DEEPEST_DB)
        if not lowers_enough(deepest_db):
            return None
        return suppressor(_least(lowers_enough, 0, deepest_db))

    def _pauses_db(self, device: Device) -> Floats:
        """Return the level of each probe's pauses, as the device records them."""
        frames = (band_densities(device.record(*p), p[1], self._rate) for p in self._probes)
        return total_db(
            np.array([fifth_of(f, self._rate).mean(axis=0) for f in frames]), self._rate
        )


def _least(suffices: Callable[[float], bool], low: float, high: float) -> float:
    """Return the least setting in dB that suffices, to within a step."""
    while high - low > _STEP_DB:
        middle = round((low + high) / 2, 1)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return round((low + high) / 2, 1)


def _upper_quartile(levels_dbfs: Sequence[float | None]) -> float:
    """Rounding erases a faint residue from the quieter clips, so the median would miss it."""
    known = [level for level in levels_dbfs if level is not None]
    return float(np.quantile(known, 0.75)) if known else -np.inf


def _muted_share(profiles: Sequence[Profile]) -> float:
    """Return the share of time that a gate mutes. Padding and dropouts are no gate's work."""
    if np.mean([profile.looks_gated for profile in profiles]) < _LEAST_GATED_SHARE:
        return 0.0
    return float(np.mean([profile.muted_share for profile in profiles]))


def _overload(profiles: Sequence[Profile]) -> Overload | None:
    """Return hard clipping, if the highest peaks are flat."""
    top = np.quantile([profile.peak for profile in profiles], _TOP_QUANTILE)
    ceilings = [p.peak for p in profiles if p.clipped and p.peak > _SAME_CEILING * top]
    if len(ceilings) < _LEAST_CLIPPED_SHARE * len(profiles):
        return None
    return Overload(round(float(20 * np.log10(np.median(ceilings))), 2))
