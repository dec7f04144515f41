"""Headroom: one trim for each device that a loud corpus would drive past full scale."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from devsim.devices.device import Device
from devsim.devices.lookup import device_order
from devsim.errors import DevsimError
from devsim.files.audio_reader import rate_of
from devsim.limits import MAX_CLIPPED_SHARE, MIN_RATE
from devsim.parallel import parallel_map
from devsim.plan.plan import Row
from devsim.signal.arrays import Samples, amplify
from devsim.source.corpus import SampledClip, Source, read_excerpts

_SCREENED_CLIPS, _SCREENED_SECONDS, _SAFE_PEAK = 8, 2, 0.7
_MOST_CLIPPED_FILES = 0.1
_NORMALISED_PEAK, _NORMALISED_FILES = 0.85, 0.25  # a corpus with so many such peaks is normalised


class Earlier(NamedTuple):
    """What a folder has audio of: its devices with their trims, and the source's ``clips``."""

    devices: Collection[str]
    trims_db: Mapping[str, float]
    clips: Collection[str]
    has_grown: bool

    @classmethod
    def of(
        cls,
        devices: Collection[str],
        trims_db: Mapping[str, float],
        rows: Sequence[Row],
        present: Collection[str],
    ) -> "Earlier":
        """Find the clips of those ``rows`` whose files are ``present``."""
        clips = {row.segment.source for row in rows if row.filename in present}
        return cls(devices, trims_db, clips, any(row.segment.source not in clips for row in rows))


class _Excerpt(NamedTuple):
    samples: Samples
    rate: int
    location: str


@dataclass(frozen=True)
class Headroom:
    """A trial of devices on the clips that gave a source's level, with a run's own settings.

    With no ``rate``, each clip is tried at its own.
    """

    source: Source
    rate: int | None
    seed: int
    gain_db: float
    level_dbfs: float | None
    calibration_db: float | None

    def trims_db(self, devices: Mapping[str, Device], jobs: int | None) -> dict[str, float]:
        """Return a trim, in whole dB below 0, for each device that needs one.

        A device needs one if it clips over 1 sample in 10,000, in all of the sample or in a tenth
        of its files, or if it clips a normalised corpus at all. The trim then leaves none of the
        sample clipped.
        """
        sample = self.source.sample if devices else []
        loudest = sorted(sample, key=lambda clip: -clip.peak)[:_SCREENED_CLIPS]
        # The loudest moments clear most devices, at a small part of the cost. But an AGC may
        # raise a quiet clip's peaks the most.
        moments = [self._loudest_moment(clip) for clip in loudest]
        suspects = {
            name: device
            for name, device in devices.items()
            if (device.agc and sample)
            or any(self._magnitudes(device, moment).max() > _SAFE_PEAK for moment in moments)
        }
        if not suspects:
            return {}
        with parallel_map(lambda c: self._try(c, [*suspects.values()]), sample, jobs=jobs) as tried:
            peaks, clipped, frames = np.array(list(tried)).T
        gain = 10 ** (self.gain_db / 20)
        often = clipped.sum(axis=1) > MAX_CLIPPED_SHARE * frames.sum(axis=1)
        widely = (clipped > MAX_CLIPPED_SHARE * frames).mean(axis=1) >= _MOST_CLIPPED_FILES
        normalised = (
            np.mean([gain * c.peak > _NORMALISED_PEAK for c in sample]) >= _NORMALISED_FILES
        )
        needs = clipped.any(axis=1) if normalised else often | widely
        return {
            name: -1.0 - math.floor(20 * math.log10(peak))
            for name, peak, needed in zip(suspects, peaks.max(axis=1), needs, strict=True)
            if needed
        }

    def trims_after(
        self, earlier: Earlier, devices: Mapping[str, Device], jobs: int | None
    ) -> dict[str, float]:
        """Keep the trims of the devices that have audio already, and choose the others'."""
        if earlier.has_grown:
            old = {name: device for name, device in devices.items() if name in earlier.devices}
            self._check_trims_hold(old, earlier.trims_db, earlier.clips, jobs)
        new = {name: device for name, device in devices.items() if name not in earlier.devices}
        trims_db = {**earlier.trims_db, **self.trims_db(new, jobs)}
        return {name: trims_db[name] for name in sorted(trims_db, key=device_order)}

    def _check_trims_hold(
        self,
        devices: Mapping[str, Device],
        stored_db: Mapping[str, float],
        earlier_clips: Collection[str],
        jobs: int | None,
    ) -> None:
        """Refuse a source that has outgrown the trims which its ``earlier_clips`` were given."""
        needed = self.trims_db(devices, jobs)
        short = {name: trim for name, trim in needed.items() if trim < stored_db.get(name, 0)}
        # A device that needed a trim even then, and got none, is meant to go without.
        listing = self.source.listing
        clips = tuple(clip for clip in listing.clips if clip.filename in earlier_clips)
        then = replace(self, source=replace(self.source, listing=replace(listing, clips=clips)))
        for name in then.trims_db({n: devices[n] for n in short if n not in stored_db}, jobs):
            del short[name]
        if short:
            trims = ", ".join(
                f"{name} by {-trim:.0f} dB, not {abs(stored_db.get(name, 0)):.0f}"
                for name, trim in short.items()
            )
            raise DevsimError(
                f"The source's new clips would clip, unless whole devices were lowered: {trims}. "
                "Start afresh, with another `out=`, or let them clip with `headroom=False`."
            )

    def _try(self, clip: SampledClip, devices: Sequence[Device]) -> list[tuple[float, int, int]]:
        """Return each device's peak, clipped samples and samples on a clip."""
        excerpts, results = self._excerpts(clip), []
        for device in devices:
            sizes = np.concatenate([self._magnitudes(device, excerpt) for excerpt in excerpts])
            # A device that clips on purpose at full scale loses nothing more in its file.
            results.append((float(sizes.max()), int((sizes > 1).sum()), len(sizes)))
        return results

    def _loudest_moment(self, clip: SampledClip) -> _Excerpt:
        excerpts = self._excerpts(clip)
        excerpt = max(excerpts, key=lambda e: max(e.samples.max(), -e.samples.min()))
        size, peak = _SCREENED_SECONDS * excerpt.rate, int(np.abs(excerpt.samples).argmax())
        return excerpt._replace(samples=excerpt.samples[max(peak - size // 2, 0) :][:size])

    def _excerpts(self, clip: SampledClip) -> list[_Excerpt]:
        path = self.source.listing.path(clip.clip.filename)
        rate = self.rate or rate_of(path) or MIN_RATE
        parts = [e for e in read_excerpts(path, self.source.channel, rate) if len(e)]
        return [
            _Excerpt(amplify(np.ascontiguousarray(channel), self.gain_db), rate, clip.clip.location)
            for part in parts or [np.zeros(1, np.float32)]
            for channel in np.atleast_2d(part.T)
        ]

    def _magnitudes(self, device: Device, excerpt: _Excerpt) -> Samples:
        recorded = device.record(
            excerpt.samples,
            excerpt.rate,
            location=excerpt.location,
            seed=self.seed,
            level_dbfs=self.level_dbfs,
            calibration_db=self.calibration_db,
        )
        return np.abs(recorded)


def trims_note(trims_db: Mapping[str, float]) -> list[str]:
    """Return the note that trims need, if there are any."""
    trims = ", ".join(f"{name} by {-trim:.0f} dB" for name, trim in trims_db.items())
    return [f"Whole devices were lowered to avoid clipping: {trims}."] if trims else []
