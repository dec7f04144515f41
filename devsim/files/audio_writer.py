"""Writing audio files. Equal samples always give equal bytes.

The usual WAVs are written here, because libsndfile takes longer over a 24-bit file than the rest
of the signal chain. ``audio_encoders`` has the lossy formats.
"""

import io
import struct
from abc import abstractmethod
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile

from devsim.errors import AudioError
from devsim.files.audio_encodings import WAV_24, Encoding
from devsim.files.writing import Checksum, file_checksum
from devsim.signal.arrays import Samples, scratch

_PCM, _FLOAT = 1, 3
_HEADER_BYTES = 44
_MAX_WAV_BYTES = (1 << 32) - _HEADER_BYTES
_WRITE_BUFFER_BYTES = 4096  # naming a size spares a question to the system
_SIZED_IN_32_BITS = ("WAV", "WAVEX", "AIFF")
_SET_ADD_PEAK_CHUNK = 0x1050  # a command of libsndfile's, for which soundfile has no method


class AudioWriter(AbstractContextManager["AudioWriter"]):
    """A file, written a chunk at a time. Samples past full scale saturate and are counted.

    It is open only during a write, so one clip can go to hundreds of files at once.
    ``original_rate`` is what an Opus header gives as the rate before encoding, if not ``rate``.
    """

    def __init__(self, path: Path, rate: int, encoding: Encoding) -> None:
        self.path = path
        self.rate = rate
        self.encoding = encoding
        self.original_rate: int | None = None
        self.channels = 1
        self.frames = 0
        self.clipped_samples = 0
        self.checksum = ""

    def __exit__(self, *error: object) -> None:
        """Release what an unfinished file holds."""

    def write(self, samples: Samples, last: bool) -> None:
        """Add samples, flat or shaped (frames, channels). The last call sets ``checksum``."""
        first = not self.frames
        self.frames += len(samples)
        self.channels = samples.shape[1] if samples.ndim > 1 else 1
        self._store(samples.reshape(-1), first, last)
        if last and not self.checksum:
            self.checksum = file_checksum(self.path)

    @abstractmethod
    def _store(self, samples: Samples, first: bool, last: bool) -> None:
        """Take interleaved samples."""

    def _check_size(self, size: int) -> None:
        if size >= _MAX_WAV_BYTES and self.encoding.container in _SIZED_IN_32_BITS:
            raise AudioError(
                f"The output would pass {self.encoding.container}'s limit of 4 GB. "
                'Use `audio_format="flac"`, or cut the recording into segments.'
            )


class WavWriter(AudioWriter):
    """Plain WAV of 16 or 24 bits."""

    def _store(self, samples: Samples, first: bool, last: bool) -> None:
        from devsim.signal.pcm import pack_24, quantized

        packed: Any
        if self.encoding.bits == 24:
            width, packed = 3, scratch("encoded", (3 * samples.size,), np.uint8)
            clipped = pack_24(samples, packed)
        else:
            width, (packed, clipped) = 2, quantized(samples, 16)
        self.clipped_samples += clipped
        size = width * self.channels * self.frames
        self._check_size(size)
        header = _wav_header(_PCM, width, self.channels, self.rate, size)
        padding = b"\0" * (size % 2 if last else 0)
        with open(self.path, "wb" if first else "r+b", _WRITE_BUFFER_BYTES) as file:
            file.write(header)
            if not first:
                file.seek(0, io.SEEK_END)
            file.write(packed)
            file.write(padding)
        if first and last:
            checksum = Checksum(header)
            checksum.update(packed)
            checksum.update(padding)
            self.checksum = checksum.hexdigest()


class PendingWrites:
    """A file for a library to write to, which keeps the bytes in memory until ``store``.

    A full disk so fails in Python, and not inside the library's callback.
    """

    def __init__(self) -> None:
        self._writes: list[tuple[int, bytearray]] = []
        self._position = self.size = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self.size)[whence] + offset
        return self._position

    def write(self, data: bytes) -> int:
        if not self._writes or self._position != self._writes[-1][0] + len(self._writes[-1][1]):
            self._writes.append((self._position, bytearray()))
        self._writes[-1][1].extend(data)
        self._position += len(data)
        self.size = max(self.size, self._position)
        return len(data)

    def store(self, path: Path, first: bool) -> None:
        """Move the bytes to a file, which the ``first`` call makes."""
        file: BinaryIO
        with path.open("wb" if first else "r+b") as file:
            for position, data in self._writes:
                file.seek(position)
                file.write(data)
        self._writes.clear()


class SndfileWriter(AudioWriter):
    """Any lossless encoding of libsndfile's. Floats pass full scale unharmed."""

    def __init__(self, path: Path, rate: int, encoding: Encoding) -> None:
        super().__init__(path, rate, encoding)
        self._pending = PendingWrites()
        self._sound: Any = None

    def __exit__(self, *error: object) -> None:
        if self._sound is not None:
            with suppress(soundfile.SoundFileError):
                self._sound.close()

    def _store(self, samples: Samples, first: bool, last: bool) -> None:
        if self._sound is None:
            self._sound = self._open()
        self._encode(samples)
        if last:
            self._sound.close()
        self._check_size(self._pending.size)
        self._pending.store(self.path, first)

    def _encode(self, samples: Samples) -> None:
        from devsim.signal.pcm import quantized

        codes: Any = samples
        if self.encoding.bits:  # libsndfile rounds floats in its own way
            codes, clipped = quantized(samples, self.encoding.bits)
            self.clipped_samples += clipped
        self._sound.write(codes.reshape(-1, self.channels))

    def _open(self, **options: Any) -> Any:
        container, subtype = self.encoding
        subtype = "MPEG_LAYER_III" if subtype == "MP3" else subtype
        try:
            sound = soundfile.SoundFile(
                self._pending, "w", self.rate, self.channels, subtype, format=container, **options
            )
        except soundfile.SoundFileError as error:
            raise cannot_hold(self) from error
        if subtype in ("FLOAT", "DOUBLE"):  # that chunk would hold the time of day
            soundfile._snd.sf_command(sound._file, _SET_ADD_PEAK_CHUNK, soundfile._ffi.NULL, 0)
        return sound


def cannot_hold(writer: AudioWriter) -> AudioError:
    """Return the error for a rate or a number of channels that a writer's encoding lacks."""
    return AudioError(
        f"{writer.encoding} cannot hold {writer.channels} channel(s) at {writer.rate:,} Hz. "
        "Choose another format, such as wav."
    )


def open_writer(path: Path, rate: int, encoding: Encoding) -> AudioWriter:
    """Return the writer for an encoding. The file is made by its first ``write``."""
    if encoding.container == "WAV" and encoding.subtype in ("PCM_16", "PCM_24"):
        return WavWriter(path, rate, encoding)
    if encoding.is_lossy or encoding.container == "MOV":
        from devsim.files.audio_encoders import open_encoder

        return open_encoder(path, rate, encoding)
    return SndfileWriter(path, rate, encoding)


def write_audio(path: Path, samples: Samples, rate: int) -> None:
    """Write a whole clip as 24-bit WAV."""
    WavWriter(path, rate, WAV_24).write(np.ascontiguousarray(samples, np.float32), last=True)


def write_float_wav(path: Path, samples: Samples, rate: int) -> None:
    """Write mono float32 WAV, which keeps taps exactly, at any gain."""
    data = samples.astype("<f4").tobytes()
    path.write_bytes(_wav_header(_FLOAT, 4, 1, rate, len(data)) + data)


def _wav_header(encoding: int, width: int, channels: int, rate: int, size: int) -> bytes:
    frame = width * channels
    riff = struct.pack("<4sI4s", b"RIFF", _HEADER_BYTES - 8 + size + size % 2, b"WAVE")
    fields = struct.pack("<HHIIHH", encoding, channels, rate, rate * frame, frame, 8 * width)
    return riff + struct.pack("<4sI16s4sI", b"fmt ", len(fields), fields, b"data", size)
