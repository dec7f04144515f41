"""A few segments to hear and see across devices."""

import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import soundfile
from matplotlib.image import imsave

from devsim.devices.lookup import SOURCE_DEVICE
from devsim.report.analysis import power_frames
from devsim.report.twins import Recordings, Twins
from devsim.signal.arrays import Samples, rms_dbfs
from devsim.source.listing import Clip

EXCERPT_SECONDS = 4
RANGE_DB = 70

_LOWEST_HZ = 50
_TICKS_HZ = {"100 Hz": 100, "1 kHz": 1_000, "10 kHz": 10_000}
_FEWEST_ROWS, _MOST_ROWS, _MOST_TRIED = 3, 5, 20
_MOST_IN_ROW = 12
_MOST_CLIPS = 36
_CANDIDATES = 20_000
_PEAK = 0.7
_WINDOW_SECONDS = 0.046
_PIXELS = (160, 320)


class Take(NamedTuple):
    """One device's excerpt, as 16-bit FLAC and as a JPEG spectrogram."""

    device: str
    filename: str
    level_dbfs: float
    audio: bytes
    spectrogram: bytes


class Comparison(NamedTuple):
    """One segment on several devices. All takes share ``gain_db`` and one colour scale."""

    label: str
    location: str
    gain_db: float
    takes: list[Take]


def comparisons(recordings: Recordings, devices: Sequence[str]) -> list[Comparison]:
    """Choose segments that between them show as many devices and scenes as the page can hold."""
    rows: list[Comparison] = []
    candidates = recordings.segments[:_CANDIDATES] if recordings.rate else []
    unheard = {*devices} - {SOURCE_DEVICE}
    for _ in range(min(_MOST_TRIED, len(candidates))):
        room = min(_MOST_IN_ROW, _MOST_CLIPS - sum(len(row.takes) for row in rows))
        if room < 2 or len(rows) >= (_MOST_ROWS if unheard else _FEWEST_ROWS):
            break
        twins = candidates.pop(_best(candidates, unheard, {row.label for row in rows}))
        others = [device for device in devices if device in twins and device != SOURCE_DEVICE]
        others.sort(key=lambda device: device not in unheard)
        chosen = ([SOURCE_DEVICE] * recordings.has_a(twins) + others)[:room]
        if row := _compare(recordings, twins, sorted(chosen, key=[SOURCE_DEVICE, *devices].index)):
            rows.append(row)
            unheard -= {take.device for take in row.takes}
    return rows


def frequency_ticks(rate: int) -> dict[str, float]:
    """Return the labels of a spectrogram's axis, and their heights as shares of its own."""
    return {
        label: math.log(hz / _LOWEST_HZ, rate / 2 / _LOWEST_HZ)
        for label, hz in _TICKS_HZ.items()
        if hz < rate / 2
    }


def _best(candidates: Sequence[Twins], unheard: set[str], labels: set[str]) -> int:
    def merit(index: int) -> tuple[int, bool, bool, int]:
        twins = candidates[index]
        new_devices = len(unheard.intersection(twins))
        return new_devices, len(twins) > 1, _any_clip(twins).label not in labels, len(twins)

    return max(range(len(candidates)), key=merit)


def _any_clip(twins: Twins) -> Clip:
    return next(iter(twins.values()))


def _compare(recordings: Recordings, twins: Twins, devices: Sequence[str]) -> Comparison | None:
    read = {device: recordings.read(twins, device, EXCERPT_SECONDS) for device in devices}
    excerpts = {device: samples for device, samples in read.items() if samples is not None}
    if not excerpts:
        return None
    gain = _PEAK / max(float(np.abs(samples).max()) for samples in excerpts.values())
    images = {device: _levels(samples, recordings.rate) for device, samples in excerpts.items()}
    top_db = max(float(np.percentile(image, 99.9)) for image in images.values())
    takes = [
        Take(
            device,
            twins[device].filename if device in twins else "",
            rms_dbfs(samples),
            _flac(samples * gain, recordings.rate),
            _jpeg(images[device], top_db),
        )
        for device, samples in excerpts.items()
    ]
    clip = _any_clip(twins)
    return Comparison(clip.label, clip.location, 20 * np.log10(gain), takes)


def _levels(samples: Samples, rate: int) -> Samples:
    """Return a spectrogram in dB, whose rows are evenly spaced on a log frequency axis."""
    height, width = _PIXELS
    size = 1 << round(np.log2(_WINDOW_SECONDS * rate))
    power = power_frames(samples, size, max(1, (len(samples) - size) // width))
    edges = np.rint(np.geomspace(_LOWEST_HZ, rate / 2, height + 1) * size / rate).astype(int)
    bands = np.add.reduceat(power, edges[:-1], axis=1) / np.maximum(np.diff(edges), 1)
    return np.asarray(10 * np.log10(bands.T + 1e-20), np.float32)


def _jpeg(levels: Samples, top_db: float) -> bytes:
    file = io.BytesIO()
    scale = {"vmin": top_db - RANGE_DB, "vmax": top_db, "cmap": "magma", "origin": "lower"}
    imsave(file, levels, format="jpeg", pil_kwargs={"quality": 85}, **scale)  # type: ignore[arg-type]
    return file.getvalue()


def _flac(samples: Samples, rate: int) -> bytes:
    """Lossless, because a lossy codec would put its own band limit on every device."""
    file = io.BytesIO()
    soundfile.write(file, samples, rate, "PCM_16", format="FLAC")
    return file.getvalue()
