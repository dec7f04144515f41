"""Decoding audio files, with damage detected, in chunks or whole."""

import os
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import soundfile
import soxr

from devsim import limits
from devsim.errors import AudioError, DevsimError
from devsim.files.completeness import check_complete
from devsim.signal.arrays import Samples, check_values, scratch

MEAN = "mean"
ALL_CHANNELS = "all"

_CHANNEL_NAMES = {"left": 1, "right": 2}
_UNREADABLE_SUFFIXES = {".m4a", ".aac", ".mp4", ".3gp", ".amr", ".wma", ".webm"}


class AudioFile:
    """An open audio file, whose header has been checked. Use it in a ``with`` block."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._sound = soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path)
        except (soundfile.SoundFileError, TypeError) as error:
            raise AudioError(_why_unreadable(path)) from error
        self.rate: int = self._sound.samplerate
        self.channels: int = self._sound.channels
        self.frames: int = self._sound.frames
        self.format: str = self._sound.format
        self.subtype: str = self._sound.subtype
        try:
            self._check_header()
        except DevsimError as error:
            self._sound.close()
            raise AudioError(f"{path}: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._sound.close()

    def chunks(
        self,
        seconds: float,
        *,
        rate: int | None = None,
        channel: str = MEAN,
        start: int = 0,
        frames: int | None = None,
    ) -> Iterator[tuple[Samples, bool]]:
        """Yield (samples, is_last) for each ``seconds`` of the file, mixed and resampled.

        ``channel`` is ``mean``, ``left``, ``right``, a number from 1, or ``all`` for arrays shaped
        (frames, channels). ``start`` and ``frames`` count at the file's own rate. A chunk may be
        changed in place, and is valid until this thread reads another.
        """
        stop = self.frames if frames is None else min(self.frames, start + frames)
        resampler = None
        if rate not in (None, self.rate):
            channels = self.channels if channel == ALL_CHANNELS else 1
            resampler = soxr.ResampleStream(self.rate, rate, channels)
        size = round(seconds * self.rate)
        for position in range(start, stop, size):
            count = min(size, stop - position)
            decoded = self._decode(position, count)
            last = position + count == stop or len(decoded) < count
            samples = self._mix(decoded, channel)
            yield (resampler.resample_chunk(samples, last) if resampler else samples), last
            if last:
                return

    def _check_header(self) -> None:
        check_complete(self._sound, self.path)
        if self.frames == 0:
            raise DevsimError("the file is empty: it holds no samples.")
        limits.check_rate(self.rate, "its sample rate")
        limits.check_range("its number of channels", self.channels, 1, limits.MAX_CHANNELS)
        if self.frames > limits.MAX_CLIP_HOURS * 3600 * self.rate:
            raise DevsimError(
                f"its header claims {self.frames / self.rate / 3600:,.0f} hours, and the limit is "
                f"{limits.MAX_CLIP_HOURS}. Cut the file, or export it again if the header is wrong."
            )

    def _decode(self, position: int, count: int) -> Samples:
        samples: Samples = scratch("decoded", (count, self.channels))
        if (self.format, self.subtype) == ("WAV", "PCM_24") and self._unpack(position, samples):
            return samples
        try:
            if self._sound.tell() != position:
                self._sound.seek(position)
            samples = self._sound.read(out=samples)
        except soundfile.SoundFileError as error:
            raise AudioError(
                f"{self.path} is corrupt or truncated ({error}). Copy it again."
            ) from error
        # An MP3's length may be an estimate. A declared one was checked on opening.
        if len(samples) < count and self.format != "MP3":
            raise AudioError(
                f"{self.path} is truncated: it ends after {position + len(samples):,} of its "
                f"{self.frames:,} samples. Copy it again."
            )
        if not self.subtype.startswith("PCM"):
            check_values(samples, self.path)
        return samples

    def _unpack(self, position: int, samples: Samples) -> bool:
        """Decode TAU's own format, several times faster than libsndfile. False if it cannot."""
        from devsim.signal.pcm import unpack_24

        packed: Any = scratch("packed", (3 * samples.size,), np.uint8)
        with self.path.open("rb") as file:
            try:
                wave.Wave_read(file)  # leaves the file at the first sample
            except (wave.Error, EOFError, RuntimeError):
                return False
            file.seek(3 * self.channels * position, os.SEEK_CUR)
            if file.readinto(packed) < packed.size:
                return False
        unpack_24(packed, samples.reshape(-1))
        return True

    def _mix(self, samples: Samples, channel: str) -> Samples:
        if channel == ALL_CHANNELS:
            return samples
        if channel != MEAN:
            number = channel_number(channel)
            if number > self.channels:
                raise AudioError(
                    f"{self.path} has {self.channels} channel(s), so it lacks channel {channel}. "
                    "Use --channel mean."
                )
            return np.ascontiguousarray(samples[:, number - 1])
        if self.channels == 1:
            return samples.reshape(-1)
        # Column by column: numpy's mean along a short last axis is many times slower.
        mixed: Samples = np.add(samples[:, 0], samples[:, 1], out=scratch("mix", (len(samples),)))
        for index in range(2, self.channels):
            mixed += samples[:, index]
        mixed *= np.float32(1 / self.channels)
        return mixed


def channel_number(channel: str) -> int:
    """Return the number, from 1, of ``left``, ``right`` or a channel given in digits."""
    number = int(channel) if channel.isdecimal() else _CHANNEL_NAMES.get(channel, 0)
    if number < 1:
        raise DevsimError(f"--channel is {channel!r}; give mean, left, right or a number from 1.")
    return number


def read_audio(
    path: Path,
    *,
    rate: int | None = None,
    channel: str = MEAN,
    start: int = 0,
    frames: int | None = None,
) -> tuple[Samples, int]:
    """Return a file's samples in a new array, and their rate. See ``AudioFile.chunks``."""
    with AudioFile(path) as audio:
        chunks = audio.chunks(30, rate=rate, channel=channel, start=start, frames=frames)
        parts = [samples.copy() for samples, _ in chunks] or [np.zeros(0, np.float32)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts), rate or audio.rate


def _why_unreadable(path: Path) -> str:
    if not path.is_file():
        return f"{path} does not exist."
    if not os.access(path, os.R_OK):
        return f"{path} may not be read. Change its permissions."
    if not path.stat().st_size:
        return f"{path} is empty: it has no bytes. Copy it again."
    if path.suffix.lower() in _UNREADABLE_SUFFIXES:
        return (
            f"{path} is in a format that devsim cannot decode. "
            f"Convert it: ffmpeg -i IN{path.suffix} -c:a pcm_s24le OUT.wav"
        )
    return f"{path} is corrupt, or is not WAV, FLAC, Ogg or MP3 audio. Copy or export it again."
