"""Finding audio files, and decoding them with damage detected, in chunks or whole.

Any sample of PCM and FLAC can be reached at once. The usual WAVs are read here, and libsndfile
decodes the rest. ``audio_stream`` has the other formats.
"""

import io
import logging
import math
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import soundfile
import soxr

from devsim import limits
from devsim.errors import AudioError, DevsimError, abbreviate
from devsim.files.audio_containers import (
    JOINED,
    PCM_TAG,
    Container,
    FilePart,
    SampleData,
    WaveFormat,
)
from devsim.signal.arrays import (
    SILENT_DBFS,
    Samples,
    check_values,
    constant_offset,
    remove_offset,
    scratch,
)
from devsim.stages.chain import CHUNK_SECONDS

if TYPE_CHECKING:
    from devsim.files.audio_stream import StreamDecoder

MEAN = "mean"
ALL_CHANNELS = "all"

# A name only marks a file as worth opening. Its content decides how it is decoded.
_VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".3gpp", ".3g2", ".webm", ".mkv", ".ogv", ".avi", ".wmv"}
    | {".flv", ".mpg", ".mpeg", ".mts", ".m2ts"}
)
AUDIO_SUFFIXES = _VIDEO_SUFFIXES | frozenset(
    {".wav", ".wave", ".bwf", ".w64", ".rf64", ".aif", ".aiff", ".aifc", ".caf", ".au", ".snd"}
    | {".sph", ".flac", ".wv", ".ape", ".tta"}
    | {".mp3", ".mp2", ".m4a", ".m4b", ".aac", ".ac3", ".ogg", ".oga", ".opus", ".spx", ".weba"}
    | {".mka", ".amr", ".amr-nb", ".amr-wb", ".awb", ".3ga", ".gsm", ".wma"}
)

_CHANNEL_NAMES = {"left": 1, "right": 2}
# The sum of unrelated channels has all of their power. A pair that keeps less than this share of
# it has a correlation below -0.94.
_LEAST_POWER_IN_SUM = 0.06
# PyAV takes the GIL several times for each packet, so in effect a whole decode holds it.
_SERIAL_PER_LOSSY_FILE, _SERIAL_PER_LOSSY_BYTE = 7e-4, 5e-8
_PROBED_FRAMES, _LEAST_PROBED_FRAMES = 2048, 64

# What a corpus holds beside its audio, and nobody takes for a recording.
_PAPERWORK = ("readme", "license", "licence", "evaluation_setup/")

_PLAIN_SUBTYPES = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
_BLOCK_SUBTYPES = ("IMA_ADPCM", "MS_ADPCM")
_UNKNOWN_FRAMES = (1 << 63) - 1
_FLAC_HEADER = b"fLaC\0\0\0\x22"
_SCANNED_BYTES = 1 << 16
_PROBED_WORDS = 1 << 22
_TS_PACKET_BYTES, _TS_SYNC = 188, b"G"

log = logging.getLogger(__name__)


class AudioFile(AbstractContextManager["AudioFile"]):
    """An open audio file, whose header has been checked. Use it in a ``with`` block.

    If it is ``sequential``, as lossy files are, it is cheap to read only in order. ``skim`` lets
    such a file be entered anywhere, for samples that are close to a continuous decode's but may
    not equal them. ``container`` and ``subtype`` are named as by the library that decodes it.
    """

    def __init__(self, path: Path, *, skim: bool = False) -> None:
        self.path = path
        with self._named():
            self._decoder = _open_decoder(path, skim)
            self.rate: int = self._decoder.rate
            self.channels: int = self._decoder.channels
            self.subtype: str = self._decoder.subtype
            self.container: str = self._decoder.container
            self.decoded_bits: int = self._decoder.decoded_bits
            self.original_rate: int | None = self._decoder.original_rate
            self.is_video: bool = self._decoder.is_video
            self.sequential: bool = self._decoder.sequential
            try:
                self._check_header()
            except DevsimError:
                self._decoder.close()
                raise

    def __exit__(self, *error: object) -> None:
        self._decoder.close()

    @property
    def frames(self) -> int:
        """The length that decodes. A ``sequential`` file is decoded to learn it."""
        with self._named():
            return self._decoder.frames

    @property
    def estimated_frames(self) -> int:
        """The length by the header, if it gives one. A lossy file's may be far out."""
        return self._decoder.estimated_frames or self.frames

    def chunks(
        self,
        seconds: float,
        *,
        rate: int | None = None,
        channel: str = MEAN,
        start: int = 0,
        frames: int | None = None,
        centre: bool = False,
    ) -> Iterator[tuple[Samples, bool]]:
        """Yield (samples, is_last) for each ``seconds`` of the file, mixed and resampled.

        ``channel`` is ``mean``, ``left``, ``right``, a number from 1, or ``all`` for arrays shaped
        (frames, channels). ``start`` and ``frames`` count at the file's own rate. A chunk may be
        changed in place, and is valid until this thread reads another. Channels that cancel in
        their mean are refused before the last chunk. ``centre`` takes out the constant offset
        that the first chunk shows, before resampling would turn its edges into clicks.
        """
        resampler = None
        if rate not in (None, self.rate):
            channels = self.channels if channel == ALL_CHANNELS else 1
            resampler = soxr.ResampleStream(self.rate, rate, channels)
        size = round(seconds * self.rate)
        position, stop = start, math.inf if frames is None else start + frames
        cancellation = _Cancellation() if channel == MEAN and self.channels > 1 else None
        last, offsets = False, None
        while not last:
            with self._named():
                decoded, ended = self._decoder.read(position, int(min(size, stop - position)))
            if not len(decoded):
                return
            if not self.subtype.startswith("PCM_") or self.sequential:
                check_values(decoded, self.path)
            position += len(decoded)
            last = ended or position == stop
            if cancellation:
                cancellation.add(decoded)
                if last and cancellation.found:
                    raise AudioError(
                        f"{self.path}: its channels cancel in their mean, as when one is inverted. "
                        'Pick one with `channel="left"`, right or a number from 1.'
                    )
            samples = self._mix(decoded, channel)
            if centre:
                columns = np.atleast_2d(samples.T)
                offsets = offsets or [constant_offset(column) for column in columns]
                for column, offset in zip(columns, offsets, strict=True):
                    remove_offset(column, offset)
            yield (resampler.resample_chunk(samples, last) if resampler else samples), last

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except DevsimError as error:
            if isinstance(error, AudioError):
                raise
            raise AudioError(f"{self.path}: {error}") from error

    def _check_header(self) -> None:
        if not self.sequential and not self._decoder.declared_frames:
            raise DevsimError("the file is empty: it holds no samples.")
        limits.check_rate(self.rate, "its sample rate")
        limits.check_range("its number of channels", self.channels, 1, limits.MAX_CHANNELS)
        if (hours := self._decoder.declared_frames / self.rate / 3600) > limits.MAX_CLIP_HOURS:
            raise DevsimError(
                f"its header claims {hours:,.0f} hours, and the limit is "
                f"{limits.MAX_CLIP_HOURS}. Cut the file, or export it again if the header is wrong."
            )

    def _mix(self, samples: Samples, channel: str) -> Samples:
        if channel == ALL_CHANNELS:
            return samples
        if channel != MEAN:
            number = channel_number(channel)
            if number > self.channels:
                raise AudioError(
                    f"{self.path} has {self.channels} channel(s), so it lacks channel {channel}. "
                    'Use `channel="mean"`.'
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


class _Cancellation:
    """Compares the power of the channels' sum with their own, on a sample of the frames."""

    def __init__(self) -> None:
        self._frames = 0
        self._apart = self._together = 0.0

    def add(self, samples: Samples) -> None:
        probe = np.ascontiguousarray(samples[:: len(samples) // _PROBED_FRAMES | 1].T)
        probe = probe - probe.mean(axis=1, keepdims=True)  # an offset is not sound
        self._frames += len(samples)
        self._apart += len(samples) * float(np.square(probe).mean(axis=1).sum())
        self._together += len(samples) * float(np.square(probe.sum(axis=0)).mean())

    @property
    def found(self) -> bool:
        return (
            self._frames >= _LEAST_PROBED_FRAMES
            and self._apart > self._frames * 10 ** (SILENT_DBFS / 10)
            and self._together < _LEAST_POWER_IN_SUM * self._apart
        )


def channel_number(channel: str) -> int:
    """Return the number, from 1, of ``left``, ``right`` or a channel given in digits."""
    number = int(channel) if channel.isdecimal() else _CHANNEL_NAMES.get(channel, 0)
    if number < 1:
        raise DevsimError(f"`channel=` is {channel!r}; give mean, left, right or a number from 1.")
    return number


def read_audio(
    path: Path,
    *,
    rate: int | None = None,
    channel: str = MEAN,
    start: int = 0,
    frames: int | None = None,
    skim: bool = False,
    centre: bool = False,
) -> tuple[Samples, int]:
    """Return a file's samples in a new array, and their rate. See ``AudioFile``."""
    with AudioFile(path, skim=skim) as audio:
        chunks = audio.chunks(
            30, rate=rate, channel=channel, start=start, frames=frames, centre=centre
        )
        parts = [samples.copy() for samples, _ in chunks] or [np.zeros(0, np.float32)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts), rate or audio.rate


def frames_and_rate(path: Path | str, *, estimate: bool = False) -> tuple[int, int]:
    """Return a file's length and its rate in Hz. An ``estimate`` spares reading a lossy file.

    A file that shows damage has no frames here. All damage is named when it is rendered.
    """
    with suppress(AudioError), AudioFile(Path(path), skim=True) as audio:
        return audio.estimated_frames if estimate else audio.frames, audio.rate
    return 0, limits.MIN_RATE


def rate_of(path: Path) -> int | None:
    """Return a file's rate in Hz, or None if it is damaged."""
    with suppress(AudioError), AudioFile(path) as audio:
        return audio.rate
    return None


def is_sequential(path: Path) -> bool:
    """Whether a file's parts must be read in order, by one reader, to be decoded only once."""
    with suppress(AudioError), AudioFile(path) as audio:
        return audio.sequential
    return False


def serial_decoding_seconds(paths: Collection[str]) -> float:
    """Return roughly how long decoding the files holds the GIL, if all are like the first."""
    if not (paths and is_sequential(Path(next(iter(paths))))):
        return 0.0
    sizes = (os.path.getsize(path) for path in paths if os.path.exists(path))
    return sum(_SERIAL_PER_LOSSY_FILE + _SERIAL_PER_LOSSY_BYTE * size for size in sizes)


def is_audio(folder: Path, name: str) -> bool:
    """Whether a file's name marks it as audio. A ``.ts`` is a broadcast, or else TypeScript."""
    suffix = os.path.splitext(name)[1].lower()
    if suffix == ".ts":
        with suppress(OSError), (folder / name).open("rb") as file:
            return file.read(3 * _TS_PACKET_BYTES)[::_TS_PACKET_BYTES] == 3 * _TS_SYNC
    return suffix in AUDIO_SUFFIXES


def is_silent_video(path: str) -> bool:
    """Whether a file is a video with no sound track."""
    if os.path.splitext(path)[1].lower() not in _VIDEO_SUFFIXES:
        return False
    from devsim.files.audio_stream import NoSoundError

    try:
        with AudioFile(Path(path)):
            return False
    except AudioError as error:
        return isinstance(error.__cause__, NoSoundError)


def has_offset(path: Path, channel: str) -> bool:
    """Whether reading a file with ``centre`` changes it. A damaged file has no offset."""
    with suppress(AudioError), AudioFile(path) as audio:
        for samples, _ in audio.chunks(CHUNK_SECONDS, channel=channel):
            return any(map(constant_offset, np.atleast_2d(samples.T)))
    return False


def find_audio(folder: Path, *, quiet: bool = False) -> list[str]:
    """Return the sorted relative paths of all audio below a folder, hidden files apart.

    Unless ``quiet``, other files are counted in the log.
    """
    found: list[str] = []
    passed_over = Counter[str]()
    for name in _files_below(folder, "", set()):
        if is_audio(folder, name) and not is_silent_video(os.path.join(folder, name)):
            found.append(name)
        elif not name.lower().startswith(_PAPERWORK):
            passed_over[os.path.splitext(name)[1].lower() or "with no extension"] += 1
    if passed_over and not quiet:
        kinds = sorted(passed_over.items(), key=lambda item: (-item[1], item[0]))
        log.info(
            f"Passed over {passed_over.total():,} file(s) in {folder} that are not audio: "
            f"{abbreviate((f'{count:,} {kind}' for kind, count in kinds), 10)}."
        )
    return sorted(found)


class SeekableDecoder(ABC):
    """An open file of PCM or FLAC."""

    sequential = is_video = False
    decoded_bits, original_rate = 32, None
    rate: int
    channels: int
    subtype: str
    container: str
    declared_frames: int

    @property
    def frames(self) -> int:
        return self.declared_frames

    @property
    def estimated_frames(self) -> int:
        return self.declared_frames

    def read(self, position: int, count: int) -> tuple[Samples, bool]:
        """Return up to ``count`` frames, shaped (frames, channels), and whether they end it."""
        ends = position + count >= self.declared_frames
        count = max(self.frames - position, 0) if ends else count
        samples: Samples = scratch("decoded", (count, self.channels))
        if count and (got := self._fill(position, samples)) < count:
            raise DevsimError(
                f"the file is truncated: it ends after {position + got:,} of its "
                f"{self.declared_frames:,} samples. Copy it again."
            )
        return samples, ends

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _fill(self, position: int, samples: Samples) -> int:
        """Decode from a frame on, and return how many frames there were."""


class WavDecoder(SeekableDecoder):
    """Plain WAV of 16 or 24 bits, which libsndfile takes several times as long to open and read."""

    def __init__(self, file: "io.BufferedReader[Any]", data: SampleData, wave: WaveFormat) -> None:
        self._file, self._offset, self._wave = file, data.offset, wave
        self.rate, self.channels, self.subtype = wave.rate, wave.channels, f"PCM_{wave.bits}"
        self.container = "WAV" if wave.tag == PCM_TAG else "WAVEX"
        self.declared_frames = data.size // wave.block_bytes

    def close(self) -> None:
        self._file.close()

    def _fill(self, position: int, samples: Samples) -> int:
        block = self._wave.block_bytes
        packed: Any = scratch("packed", (block * len(samples),), np.uint8)
        self._file.seek(self._offset + block * position)
        size = self._file.readinto(packed)
        if self._wave.bits == 16:
            np.multiply(packed.view("<i2"), np.float32(1 / 32768), out=samples.reshape(-1))
        else:
            from devsim.signal.pcm import unpack_24

            unpack_24(packed, samples.reshape(-1))
        return size // block


class SndfileDecoder(SeekableDecoder):
    """Any other file that libsndfile reads exactly."""

    def __init__(self, path: Path, sound: Any, container: Container) -> None:
        self._path, self._sound, self._start = path, sound, container.start
        self._part: FilePart | None = None
        self._low_aligned = False
        self.rate = sound.samplerate
        self.channels = sound.channels
        self.subtype = sound.subtype
        self.container = sound.format
        if data := container.samples:
            self._follow(data, container.size)
        self.declared_frames = self._sound.frames

    def close(self) -> None:
        self._sound.close()
        if self._part:
            self._part.close()

    @cached_property
    def frames(self) -> int:
        """The length. libsndfile would stop at the end of the first of several joined FLACs."""
        if self._sound.format == "FLAC":
            with self._path.open("rb") as file:
                for offset in range(self._start + 1, self._path.stat().st_size, _SCANNED_BYTES):
                    file.seek(offset)
                    if _FLAC_HEADER in file.read(_SCANNED_BYTES + len(_FLAC_HEADER)):
                        raise DevsimError(JOINED)
        return self.declared_frames

    def _follow(self, data: SampleData, file_size: int) -> None:
        """Take the samples as they lie in the file, where libsndfile would misread the header."""
        padded = data.wave and data.wave.is_padded_24
        if data.unsized or padded:
            stop = file_size if data.unsized else data.offset + 4 * self.channels * len(self._sound)
            endian = data.order.upper() if self._sound.endian == "FILE" else self._sound.endian
            self._sound.close()
            self._part = FilePart(self._path, data.offset, stop)
            subtype = "PCM_32" if padded else self.subtype
            self._sound = soundfile.SoundFile(
                self._part, "r", self.rate, self.channels, subtype, endian, "RAW"
            )
        if padded:
            # `arecord -f S24_LE` fills the low three bytes of four, where WAV wants the high ones.
            words = self._sound.read(_PROBED_WORDS // self.channels, dtype="int32")
            self._low_aligned = bool(np.isin(words >> 24, (0, -1)).all())

    def _fill(self, position: int, samples: Samples) -> int:
        try:
            if self._sound.tell() != position:
                self._sound.seek(position)
            if not self._low_aligned:
                return len(self._sound.read(out=samples))
            words = self._sound.read(len(samples), dtype="int32", always_2d=True)
        except soundfile.SoundFileError as error:
            raise DevsimError(
                f"the file is corrupt or truncated ({error}). Copy it again."
            ) from error
        samples[: len(words)] = (words << 8) / (1 << 31)
        return len(words)


def _open_decoder(path: Path, skim: bool) -> "SeekableDecoder | StreamDecoder":
    if not os.path.isfile(path):
        if path.is_symlink():
            raise AudioError(f"{path} -> {path.readlink()} is a broken link. Mend or remove it.")
        raise AudioError(f"{path} does not exist.")
    if not os.access(path, os.R_OK):
        raise AudioError(f"{path} may not be read. Change its permissions.")
    with ExitStack() as stack:
        file = stack.enter_context(io.BufferedReader(io.FileIO(path)))
        container = Container(file)
        if (data := container.samples) and (wave := container.plain_wave):
            stack.pop_all()
            return WavDecoder(file, data, wave)
    if not container.size:
        raise AudioError(f"{path} is empty: it has no bytes. Copy it again.")
    if decoder := _open_pcm(path, container):
        return decoder
    from devsim.files.audio_stream import StreamDecoder

    return StreamDecoder(path, container, skim)


def _files_below(folder: Path, prefix: str, visited: set[str]) -> Iterator[str]:
    """Yield the relative path of each visible file. Links are followed, to each folder once."""
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    with os.scandir(folder) as listing:
        entries = [e for e in listing if not e.name.startswith(".") and e.name != "__MACOSX"]
    for entry in sorted(entries, key=lambda entry: entry.name):
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            yield from _files_below(Path(entry), f"{prefix}{entry.name}/", visited)
        else:
            yield prefix + entry.name


def _open_pcm(path: Path, container: Container) -> SndfileDecoder | None:
    """Return a decoder, or None if libsndfile cannot read all of the file exactly."""
    if container.is_ogg_or_mpeg:
        return None
    try:
        sound = soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path)
    except (soundfile.SoundFileError, TypeError):
        return None
    unsized = container.samples and container.samples.unsized
    subtypes = _PLAIN_SUBTYPES if unsized else _PLAIN_SUBTYPES + _BLOCK_SUBTYPES
    if sound.subtype.startswith(subtypes) and (sound.format != "FLAC" or _is_whole_flac(sound)):
        return SndfileDecoder(path, sound, container)
    sound.close()
    return None


def _is_whole_flac(sound: Any) -> bool:
    """A piped FLAC declares no length, and a piece of a longer one may declare the whole's."""
    if sound.frames == _UNKNOWN_FRAMES:
        return False
    if sound.frames > limits.MAX_CLIP_HOURS * 3600 * sound.samplerate:
        return True  # refused for its length
    try:
        sound.seek(sound.frames - 1)
        sound.seek(0)
    except soundfile.SoundFileError:
        return False
    return True
