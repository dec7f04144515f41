"""A bounded, stable sample of a folder's audio, in excerpts of a few seconds."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np

from devsim.acquire.profiles import Profile, profile_of
from devsim.errors import AudioError, DevsimError, abbreviate
from devsim.files.audio_reader import AudioFile, read_audio
from devsim.hashing import shuffled
from devsim.parallel import map_with_progress
from devsim.signal.arrays import Samples
from devsim.source.corpus import Source
from devsim.source.listing import Clip

_EXCERPT_SECONDS = 4
_MOST_EXCERPTS = 2_000  # of a folder
_LEAST_SHARE = 16  # excerpts for each group, however many the groups
_RATES_PROBED = 16
_HIGHEST_RATE = 48_000

log = logging.getLogger(__name__)


class Excerpt(NamedTuple):
    """A few seconds of a file, from frame ``start``, and their profile."""

    path: Path
    channel: str
    start: int
    rate: int
    profile: Profile

    def read(self) -> Samples:
        """Return the samples, at the file's own rate."""
        frames = _EXCERPT_SECONDS * self.rate
        return read_audio(
            self.path, channel=self.channel, start=self.start, frames=frames, skim=True
        )[0]


def usual_rate(source: Source) -> int:
    """Return the commonest sample rate among a few of the clips, but 48 kHz at most."""
    rates = []
    for sampled in source.sample[:_RATES_PROBED]:
        with AudioFile(source.listing.path(sampled.clip.filename)) as audio:
            rates.append(audio.rate)
    return min(mode(rates or [_HIGHEST_RATE]), _HIGHEST_RATE)


def sample_groups(
    folder: Source, groups: Mapping[str, Sequence[Clip]], band_rate: int, jobs: int | None
) -> dict[str, list[Excerpt]]:
    """Return an even share of excerpts for each group of a folder's clips that has any sound.

    Damaged files are named and passed over. Profiles are in the bands of ``band_rate``.
    """
    share = max(_LEAST_SHARE, _MOST_EXCERPTS // len(groups))
    tasks = []
    for name, clips in groups.items():
        chosen = shuffled(clips, "match", key=lambda clip: clip.filename)[:share]
        tasks += [(name, clip.filename, share // len(chosen)) for clip in chosen]

    def study(task: tuple[str, str, int]) -> tuple[str, list[Excerpt] | AudioError]:
        name, filename, most = task
        try:
            return name, _excerpts(folder.listing.path(filename), folder.channel, most, band_rate)
        except AudioError as error:
            return name, error

    found: dict[str, list[Excerpt]] = {}
    errors = []
    with map_with_progress(f"Reading {folder.path.name}", study, tasks, jobs=jobs, batch=8) as done:
        for name, result in done:
            if isinstance(result, AudioError):
                errors.append(str(result))
            elif result:
                found.setdefault(name, []).extend(result)
    if sum(map(len, found.values())) < 2:
        cause = errors[0] if errors else "Its clips are silent, too short or too few."
        raise DevsimError(
            f"{folder.path} has too little sound to learn from. {cause} Give two clips of 0.2 s "
            "or more, and if you can a minute in all."
        )
    if errors:
        log.warning(f"Passed over {len(errors):,} damaged file(s): {abbreviate(errors, 3)}")
    return found


def _excerpts(path: Path, channel: str, most: int, band_rate: int) -> list[Excerpt]:
    excerpts = []
    with AudioFile(path, skim=True) as audio:
        size, frames = _EXCERPT_SECONDS * audio.rate, audio.estimated_frames
        count = max(1, math.floor(frames / size + 0.75))  # a last second is worth an excerpt
        # The middle of each of `most` equal parts, so that one excerpt is not the file's start.
        numbers = np.unique(((np.arange(most) + 0.5) * count / most).astype(int))
        for start in (size * numbers).tolist():
            chunks = audio.chunks(_EXCERPT_SECONDS, channel=channel, start=start, frames=size)
            for samples, _ in chunks:
                if profile := profile_of(samples, audio.rate, band_rate):
                    if start + size < frames:  # only a file's own end can be padded
                        profile = replace(profile, muted_end_seconds=0.0)
                    excerpts.append(Excerpt(path, channel, start, audio.rate, profile))
    return excerpts
