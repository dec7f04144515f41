"""Round trips through real encoders and decoders: FFmpeg's through PyAV, and libsndfile's GSM."""

import io
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import av
import numpy as np
import soundfile
from numpy.typing import NDArray

from devsim.signal.arrays import Samples

_INT16_SCALE = 32_768
_TAIL_MS = 10  # of silence after the clip, which outlasts every delay that a flush leaves behind


class RoundTrip(ABC):
    """Encodes and decodes a stream. The output has no delay, and ends a little after the input."""

    conceals = False  # whether it deals with lost packets itself

    def __init__(self, rate: int, output_rate: int, delay: int, frame_length: int) -> None:
        self.output_rate = output_rate
        self._rate, self._delay, self._frame_length = rate, delay, frame_length
        self._held = np.empty(0, np.float32)
        self._decoded = 0

    def run(self, samples: Samples, last: bool) -> Samples:
        """Take samples within full scale, and return what the decoder has finished."""
        tail = self._rate * _TAIL_MS // 1000
        tail += -(len(self._held) + len(samples) + tail) % self._frame_length
        samples = np.concatenate([self._held, samples, np.zeros(tail if last else 0, np.float32)])
        done = len(samples) - len(samples) % self._frame_length
        self._held = samples[done:].copy()
        decoded = self._code(samples[:done], last) if done else samples[:0]
        early = max(self._delay - self._decoded, 0)
        self._decoded += len(decoded)
        return decoded[early:]

    @abstractmethod
    def _code(self, samples: Samples, last: bool) -> Samples:
        """Take one or more whole frames, and return the decoder's output."""


def open_round_trip(
    name: str, kbps: float, rate: int, is_lost_at: Callable[[float], bool]
) -> RoundTrip:
    """Start a codec. ``is_lost_at`` says whether the packet at a time in ms is lost."""
    if name == "gsm":
        return _Gsm(rate)
    if name == "opus":
        return _Opus(kbps, rate, is_lost_at)
    return _FFmpeg(name, kbps, rate)


def library_versions(name: str) -> dict[str, str]:
    """Return the versions of the libraries behind a codec."""
    if name == "gsm":
        return {"libsndfile": soundfile.__libsndfile_version__}
    libavcodec = ".".join(map(str, av.library_versions["libavcodec"]))
    return {"av": av.__version__, "libavcodec": libavcodec}


def _quantized(samples: Samples) -> NDArray[np.int16]:
    return np.minimum(np.rint(samples * _INT16_SCALE), _INT16_SCALE - 1).astype(np.int16)


def _dequantized(samples: NDArray[Any]) -> Samples:
    return samples * np.float32(1 / _INT16_SCALE) if samples.dtype == np.int16 else samples


class _Pair(NamedTuple):
    """An encoder and a decoder of FFmpeg, and their delay in output samples."""

    encoder: str
    decoder: str
    sample_format: str
    delay: int
    options: tuple[tuple[str, str], ...] = ()


# The options choose each encoder's fastest search.
_PAIRS = {
    "aac": _Pair("aac", "aac", "fltp", 1024, (("aac_coder", "fast"),)),
    "alaw": _Pair("pcm_alaw", "pcm_alaw", "s16", 0),
    "g722": _Pair("g722", "g722", "s16", 22),
    "mp3": _Pair("libmp3lame", "mp3float", "fltp", 1105, (("compression_level", "7"),)),
    "mulaw": _Pair("pcm_mulaw", "pcm_mulaw", "s16", 0),
    "opus": _Pair("libopus", "libopus", "flt", 312, (("compression_level", "0"),)),
    "sbc": _Pair("sbc", "sbc", "s16", 73),
}


class _FFmpeg(RoundTrip):
    def __init__(self, name: str, kbps: float, rate: int) -> None:
        pair = _PAIRS[name]
        self._encoder = cast(av.AudioCodecContext, av.CodecContext.create(pair.encoder, "w"))
        self._decoder = cast(av.AudioCodecContext, av.CodecContext.create(pair.decoder, "r"))
        for context in (self._encoder, self._decoder):
            context.sample_rate, context.layout, context.thread_count = rate, "mono", 1
        self._encoder.format, self._encoder.bit_rate = pair.sample_format, round(1000 * kbps)
        self._encoder.options = dict(pair.options)
        if name == "opus" and rate == 48_000:
            # Its fastest search looks for no transients, and smears them above 8 kHz.
            self._encoder.options = {"compression_level": "2"}
        self._encoder.open()
        if name == "aac":
            self._decoder.extradata = self._encoder.extradata
        elif name == "opus":
            self._decoder.options = {"request_sample_fmt": "flt"}
        elif name == "g722":
            self._decoder.options = {"bits_per_codeword": str(round(kbps / 8))}
        self._format = pair.sample_format
        super().__init__(rate, rate, pair.delay, self._encoder.frame_size or 1)

    def _code(self, samples: Samples, last: bool) -> Samples:
        pcm = _quantized(samples) if self._format == "s16" else samples
        frame = av.AudioFrame.from_ndarray(pcm[None], self._format, "mono")
        frame.sample_rate = self._rate
        packets = self._encoder.encode(frame)
        if last:
            packets += self._encoder.encode(None)
        queue = av.AudioFifo()
        for packet in packets:
            # Only the bytes go on. Some versions of FFmpeg attach an order to skip the delay.
            for part in self._decoder.decode(av.Packet(self._arriving(bytes(packet)))):
                queue.write(part)
        decoded = queue.read()
        return _dequantized(decoded.to_ndarray()[0]) if decoded else samples[:0]

    def _arriving(self, packet: bytes) -> bytes:
        return packet


# SILK's resamplers miss Opus's declared delay by these measured numbers of samples at 48 kHz, by
# the encoder's rate and the top five bits of a packet: its mode and band (RFC 6716, 3.1).
_NARROW_SILK, _WIDE_SILK = 1, 9
_EXCESS_DELAYS = {
    (8000, _NARROW_SILK): 5.0,
    (16_000, _NARROW_SILK): 3.8,
    (48_000, _NARROW_SILK): 5.0,
    (16_000, _WIDE_SILK): -0.5,
    (48_000, _WIDE_SILK): -0.9,
}


class _Opus(_FFmpeg):
    conceals = True

    def __init__(self, kbps: float, rate: int, is_lost_at: Callable[[float], bool]) -> None:
        super().__init__("opus", kbps, rate)
        self.output_rate = 48_000
        self._is_lost_at = is_lost_at
        self._packets = 0
        self._taps: Samples | None = None
        self._history = np.zeros(3, np.float32)

    def _code(self, samples: Samples, last: bool) -> Samples:
        decoded = super()._code(samples, last)
        if self._taps is None or not decoded.size:
            return decoded
        padded = np.concatenate([self._history, decoded])
        self._history = padded[-3:].copy()
        return np.asarray(np.convolve(padded, self._taps, "valid"), np.float32)

    def _arriving(self, packet: bytes) -> bytes:
        if not self._packets and (excess := _EXCESS_DELAYS.get((self._rate, packet[0] >> 3))):
            whole = math.ceil(excess) + 1
            self._delay += whole
            self._taps = _lagrange_taps(whole - excess)
        lost = self._is_lost_at(self._packets * 1000 * self._frame_length / self._rate)
        self._packets += 1
        # A packet of one empty frame makes the decoder conceal it (RFC 6716, 3.2.1).
        return bytes([packet[0] & 0b11111100]) if lost else packet


def _lagrange_taps(delay: float) -> Samples:
    """Return four taps that delay by 1 to 2 samples. At 48 kHz they lose 0.2 dB at 8 kHz."""
    taps = [math.prod((delay - m) / (n - m) for m in range(4) if m != n) for n in range(4)]
    return np.array(taps, np.float32)


class _Pipe:
    """An endless file to libsndfile, in which a reader takes what a writer has put."""

    def __init__(self, queue: bytearray, length: int) -> None:
        self._queue, self._length, self._position = queue, length, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._length}
        self._position = origins[whence] + offset

    def tell(self) -> int:
        return self._position

    def write(self, data: bytes) -> int:
        self._queue += data
        return len(data)

    def read(self, size: int) -> bytes:
        data = bytes(self._queue[:size])
        del self._queue[:size]
        return data


class _Gsm(RoundTrip):
    _FRAME_SAMPLES, _FRAME_BYTES = 160, 33
    _MAX_FRAMES = 1 << 23  # 46 hours

    def __init__(self, rate: int) -> None:
        super().__init__(rate, rate, 0, self._FRAME_SAMPLES)
        self._queue = bytearray()
        self._writer = self._open("w", 0)
        self._reader: soundfile.SoundFile | None = None

    def _open(self, mode: str, length: int) -> soundfile.SoundFile:
        pipe = _Pipe(self._queue, length)
        return soundfile.SoundFile(pipe, mode, self._rate, 1, "GSM610", format="RAW")

    def _code(self, samples: Samples, last: bool) -> Samples:
        self._writer.write(_quantized(samples))
        # A reader decodes its first frame as it opens, so that frame must be there.
        if self._reader is None:
            self._reader = self._open("r", self._MAX_FRAMES * self._FRAME_BYTES)
        decoded = self._reader.read(len(samples), "int16")
        if last:
            self._writer.close()
            self._reader.close()
        return _dequantized(decoded)
