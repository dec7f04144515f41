"""A corpus's level: one number, which calibrates every compressor."""

import statistics
from collections.abc import Iterable

import numpy as np

from devsim.errors import AudioError
from devsim.files.audio_reader import MEAN, AudioFile
from devsim.hashing import shuffled
from devsim.signal.arrays import SILENT_DBFS, rms_dbfs
from devsim.source.listing import Clip, Listing

_SAMPLE_CLIPS = 128
_MOST_CLIPS_TRIED = 1024
_EXCERPTS, _EXCERPT_SECONDS = 8, 4


def measure_level(listing: Listing, clips: Iterable[Clip], channel: str = MEAN) -> float | None:
    """Return the median RMS in dBFS of a stable sample of non-silent clips, or None without any.

    The sample is chosen by segment, so two editions of a corpus are measured on the same clips.
    """
    levels: list[float] = []
    ordered = shuffled(sorted(clips), "level", key=lambda clip: clip.segment)
    for clip in ordered[:_MOST_CLIPS_TRIED]:
        try:
            with AudioFile(listing.path(clip.filename)) as audio:
                level = _clip_level(audio, channel)
        except AudioError:
            continue  # named later, when it is rendered
        if level > SILENT_DBFS:
            levels.append(level)
        if len(levels) == _SAMPLE_CLIPS:
            break
    return round(statistics.median(levels), 2) if levels else None


def _clip_level(audio: AudioFile, channel: str) -> float:
    """Return a clip's RMS level; that of a long recording comes from evenly spread excerpts."""
    size = _EXCERPT_SECONDS * audio.rate
    if audio.frames <= _EXCERPTS * size:
        return rms_dbfs(next(audio.chunks(_EXCERPTS * _EXCERPT_SECONDS, channel=channel))[0])
    excerpts = [
        next(audio.chunks(_EXCERPT_SECONDS, channel=channel, start=int(start)))[0].copy()
        for start in np.linspace(0, audio.frames - size, _EXCERPTS)
    ]
    return rms_dbfs(np.concatenate(excerpts))
