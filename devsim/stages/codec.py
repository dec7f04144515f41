"""A lossy codec: a round trip through the real encoder at its own rate, and lost packets."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import soxr

from devsim.errors import DevsimError
from devsim.signal.arrays import Samples
from devsim.stages.stage import LEVEL_RANGE_DBFS, ClipContext, Processor, Stage

if TYPE_CHECKING:
    from devsim.stages.encoders import RoundTrip

_OPUS_FRAME_MS = 20
_BLOCK = 1 << 16  # the libraries always get the same blocks, whatever the chunks
_FADE_MS = 2


class _Span(NamedTuple):
    low: float
    high: float


class _Abilities(NamedTuple):
    """``kbps`` holds the possible bit rates at each sample rate. ``usual_rates`` gives the sample
    rate to use from each bit rate upward, highest first."""

    default_kbps: float
    kbps: Mapping[int, _Span | Sequence[float]]
    usual_rates: Mapping[float, int]


_MPEG_1 = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG_2 = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_MPEG_2_5 = _MPEG_2[:8]
_MP3_KBPS = {
    **dict.fromkeys((8000, 11_025, 12_000), _MPEG_2_5),
    **dict.fromkeys((16_000, 22_050, 24_000), _MPEG_2),
    **dict.fromkeys((32_000, 44_100, 48_000), _MPEG_1),
}
# An AAC frame of 1,024 samples holds 6,144 bits at most.
_AAC_KBPS = {rate: _Span(8, 6 * rate / 1000) for rate in _MP3_KBPS}
# From 1 bit a sample, where its header takes half, to 6, above which FFmpeg changes the frames.
_SBC_KBPS = {
    rate: _Span(rate / 1000, min(6 * rate / 1000, 270)) for rate in (16_000, 32_000, 44_100, 48_000)
}
_OPUS_KBPS = dict.fromkeys((8000, 16_000, 48_000), _Span(6, 256))

CODECS = {
    "aac": _Abilities(64, _AAC_KBPS, {265: 48_000, 32: 44_100, 0: 16_000}),
    "alaw": _Abilities(64, {8000: (64,)}, {0: 8000}),
    "g722": _Abilities(64, {16_000: (48, 56, 64)}, {0: 16_000}),
    "gsm": _Abilities(13, {8000: (13, 13.2)}, {0: 8000}),
    "mp3": _Abilities(64, _MP3_KBPS, {160: 44_100, 144: 24_000, 32: 44_100, 0: 16_000}),
    "mulaw": _Abilities(64, {8000: (64,)}, {0: 8000}),
    "opus": _Abilities(24, _OPUS_KBPS, {24: 48_000, 0: 16_000}),
    "sbc": _Abilities(60, _SBC_KBPS, {265: 48_000, 96: 44_100, 0: 16_000}),
}


@dataclass(frozen=True)
class Codec(Stage):
    """Encodes and decodes with the codec ``name``, at ``kbps`` and the sample rate ``rate_hz``.

    Either may be left out, for the codec's usual one. The codec's full scale lies at
    ``full_scale_dbfs``, and what passes it is clipped. Each packet of ``packet_ms`` is lost with
    the chance ``loss_percent``. Opus conceals a loss, and the others fall silent.
    """

    table: ClassVar[str] = "codec"
    holds_gil: ClassVar[bool] = True  # PyAV takes it back several times for each packet

    name: str
    kbps: float | None = None
    rate_hz: int | None = None
    loss_percent: float = 0.0
    packet_ms: float = 20.0
    full_scale_dbfs: float = 0.0

    def __post_init__(self) -> None:
        self._check(
            kbps=(0, 10_000),
            loss_percent=(0, 100),
            packet_ms=(_OPUS_FRAME_MS, 1000),
            full_scale_dbfs=LEVEL_RANGE_DBFS,
        )
        if not isinstance(self.name, str) or self.name not in CODECS:
            raise DevsimError(
                f"`name` in [codec] is {self.name!r}; give one of {', '.join(CODECS)}."
            )
        if self.packet_ms % _OPUS_FRAME_MS:
            raise DevsimError(
                f"`packet_ms` in [codec] is {self.packet_ms:g}; give a multiple of 20."
            )
        by_rate = CODECS[self.name].kbps
        if self.rate_hz is not None:
            if self._number("rate_hz", self.rate_hz, (0, 1e6)) not in by_rate:
                raise DevsimError(
                    f"`rate_hz` in [codec] is {self.rate_hz}, at which {self.name} cannot run. "
                    f"Give {_choices(list(by_rate))}."
                )
            object.__setattr__(self, "rate_hz", int(self.rate_hz))
        kbps, rate = self.operating_point
        possible = by_rate[rate]
        in_span = isinstance(possible, _Span) and possible.low <= kbps <= possible.high
        if not in_span and kbps not in possible:
            raise DevsimError(
                f"`kbps` in [codec] is {kbps:g}, which {self.name} cannot do at {rate:,} Hz. "
                f"Give {_choices(possible)}."
            )

    @property
    def operating_point(self) -> tuple[float, int]:
        """The bit rate in kbit/s and the sample rate in hertz, with the usual ones filled in."""
        abilities = CODECS[self.name]
        kbps = abilities.default_kbps if self.kbps is None else self.kbps
        usual = next(rate for least, rate in abilities.usual_rates.items() if kbps >= least)
        return kbps, self.rate_hz or usual

    def start(self, context: ClipContext) -> Processor:
        return _Coding(self, context)

    def describe(self) -> str:
        kbps, rate = self.operating_point
        loss = f", losing {self.loss_percent:g}% of packets" if self.loss_percent else ""
        return f"{self.name} at {kbps:g} kbit/s and {rate / 1000:g} kHz{loss}"

    def canonical(self) -> str:
        kbps, rate = self.operating_point
        # A copy, since ``replace`` would refuse a full scale that was moved out of range.
        spelt_out = copy.copy(self)
        vars(spelt_out).update(kbps=float(kbps), rate_hz=rate)
        return Stage.canonical(spelt_out)

    def libraries(self) -> dict[str, str]:
        from devsim.stages.encoders import library_versions

        return {**library_versions(self.name), "soxr": soxr.__version__}


def _choices(possible: Sequence[float]) -> str:
    if isinstance(possible, _Span):
        return f"{possible.low:g} to {possible.high:g}"
    *most, final = (f"{value:g}" for value in possible)
    return f"{', '.join(most)} or {final}" if most else final


class _Coding(Processor):
    def __init__(self, codec: Codec, context: ClipContext) -> None:
        from devsim.stages.encoders import open_round_trip

        self._codec, self._context = codec, context
        kbps, rate = codec.operating_point
        # No method of ours goes to the codec: that cycle would keep its memory after the clip.
        self._is_lost = is_lost = partial(_is_lost, codec, context)
        self._trip: RoundTrip = open_round_trip(
            codec.name, kbps, rate, lambda time_ms: is_lost(int(time_ms // codec.packet_ms))
        )
        self._to_codec = _resampler(context.rate, rate)
        self._from_codec = _resampler(self._trip.output_rate, context.rate)
        self._full_scale = np.float32(10 ** (codec.full_scale_dbfs / 20))
        self._held = np.empty(0, np.float32)
        self._received = self._returned = self._decoded = 0

    def process(self, chunk: Samples, last: bool) -> Samples:
        self._received += len(chunk)
        samples = np.concatenate([self._held, chunk / self._full_scale])
        done = len(samples) - len(samples) % _BLOCK
        parts = [self._code(samples[at : at + _BLOCK], False) for at in range(0, done, _BLOCK)]
        self._held = samples[done:].copy()
        if last and self._received:
            parts.append(self._code(self._held, True))
        output = np.concatenate([samples[:0], *parts])[: self._received - self._returned]
        self._returned += len(output)
        output *= self._full_scale
        return output

    def statistics(self) -> dict[str, float]:
        if not self._codec.loss_percent:
            return {}
        packets = -(-1000 * self._received // (self._context.rate * int(self._codec.packet_ms)))
        return {"lost_packets": sum(map(self._is_lost, range(packets)))}

    def _code(self, block: Samples, last: bool) -> Samples:
        decoded = self._trip.run(np.clip(self._to_codec(block, last), -1, 1), last)
        if self._codec.loss_percent and not self._trip.conceals:
            self._mute_losses(decoded)
        self._decoded += len(decoded)
        return self._from_codec(decoded, last)

    def _mute_losses(self, decoded: Samples) -> None:
        """Silence each run of lost packets, with short fades inside its ends."""
        per_ms = self._trip.output_rate / 1000
        length, fade = self._codec.packet_ms * per_ms, _FADE_MS * per_ms
        first, end = self._decoded, self._decoded + len(decoded)
        for packet in filter(self._is_lost, range(int(first // length), int(end // length) + 1)):
            start, stop = round(packet * length), round((packet + 1) * length)
            positions = np.arange(max(start, first), min(stop, end))
            gains = np.zeros(len(positions))
            if packet and not self._is_lost(packet - 1):
                gains = np.maximum(gains, 1 - (positions - start) / fade)
            if not self._is_lost(packet + 1):
                gains = np.maximum(gains, 1 - (stop - positions) / fade)
            decoded[positions - first] *= gains


def _is_lost(codec: Codec, context: ClipContext, packet: int) -> bool:
    share = codec.loss_percent / 100
    return share > 0 and context.clip_hash("packet", packet) < share * 2**64


def _resampler(from_rate: int, to_rate: int) -> Callable[[Samples, bool], Samples]:
    if from_rate == to_rate:
        return lambda samples, last: samples
    resample: Callable[[Samples, bool], Samples]
    resample = soxr.ResampleStream(from_rate, to_rate, 1).resample_chunk
    return resample
