"""Decoding all but PCM and FLAC with PyAV, in one pass from the start.

A codec carries state from packet to packet, so only a continuous decode gives the true samples.
Reading forward goes on with that decode, and reading backward starts it again.
"""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from devsim import limits
from devsim.errors import AudioError, DevsimError
from devsim.files.audio_containers import TRUNCATED, Container, FilePart
from devsim.signal.arrays import Samples, scratch

# Formats that hold their own audio. Others, such as playlists, would open more files or URLs.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dts,eac3,flac,flv,gsm,loas,matroska,mov,mp3,mpc,"
    "mpc8,mpeg,mpegts,nistsphere,ogg,shn,tak,tta,voc,w64,wav,wv"
)
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
# A recording in these may start and stop in the middle of a packet.
_UNFRAMED = {"aac", "ac3", "aiff", "amr", "caf", "dts", "eac3", "loas", "mp3", "mpegts", "wav"}
# In these containers and codecs, all packets but a few at the ends decode to one length.
_COUNTABLE = {("MP3", "MP3"), ("MOV", "AAC")}
_END_PACKETS = 8
_MP3_SYNC = 0xFF

_BLOCK_FRAMES = 1 << 16
_MOST_PADDING_FRAMES = 4096
_MOST_FRAMES_MISSING = 2304  # two MP3 packets, by which muxers' counts differ
_FAR_SECONDS, _SETTLING_SECONDS = 60, 2

_NOT_AUDIO = "is corrupt, or is not audio in a format that devsim reads. Copy or export it again."


class NoSoundError(DevsimError):
    """A video has no sound track."""


class _Block(NamedTuple):
    """Samples from frame ``start`` on, shaped (frames, channels), in the codec's number type."""

    start: int
    samples: NDArray[Any]

    @property
    def stop(self) -> int:
        return self.start + len(self.samples)


class StreamDecoder:
    """The main audio track of an open file.

    With ``skim``, it seeks where it would decode far, and counts packets to learn its length. It
    may then pass over damage.
    """

    sequential = True

    def __init__(self, path: Path, container: Container, skim: bool) -> None:
        self._path, self._container, self._skim = path, container, skim
        self._failure: DevsimError | None = None
        self.rate = self.channels = self.declared_frames = self.estimated_frames = 0
        self._may_seek = False
        # A decoder's first packet tells the true rate and channels, as a header may not.
        self._blocks = self._decode(0)
        self._block = next(self._blocks, None)
        self._earliest = 0
        self._may_seek &= skim

    def close(self) -> None:
        self._blocks.close()

    @cached_property
    def frames(self) -> int:
        """The length, which may take a whole decode to learn."""
        countable = self._skim and (self.container, self.subtype) in _COUNTABLE
        if countable and (counted := self._counted_frames()):
            return counted
        return max(block.stop for block in self._decode(0))

    def read(self, position: int, count: int) -> tuple[Samples, bool]:
        """Return up to ``count`` frames, shaped (frames, channels), and whether they end it."""
        if self._failure:
            raise self._failure
        far = self._may_seek and position > self._earliest + _FAR_SECONDS * self.rate
        if far or position < self._earliest:
            self._blocks.close()
            self._blocks = self._decode(position if far else 0)
            self._block = _Block(0, np.empty((0, self.channels)))
            self._earliest = 0
        samples: Samples = scratch("decoded", (count, self.channels))
        filled = 0
        while (block := self._block_at(position + filled)) and filled < count:
            part = block.samples[max(position + filled - block.start, 0) :][: count - filled]
            _copy_as_float(part, samples[filled : filled + len(part)])
            filled += len(part)
        return samples[:filled], block is None

    def _block_at(self, position: int) -> _Block | None:
        try:
            while self._block and self._block.stop <= position:
                self._earliest = self._block.stop
                self._block = next(self._blocks, None)
        except DevsimError as error:
            self._failure = error
            raise
        return self._block

    def _counted_frames(self) -> int:
        """Return the length that a decode would give, or 0 if anything is out of the ordinary."""
        frames = 0
        with self._track(*self._container.parts[0]) as track, suppress(av.FFmpegError):
            frames = _count_by_packets(track, self.subtype == "MP3")
        excess = frames - (self.declared_frames or frames)
        too_long = frames > limits.MAX_CLIP_HOURS * 3600 * self.rate
        if too_long or abs(excess) > _MOST_FRAMES_MISSING:
            return 0
        return frames - _padding(excess, frames) if self.container == "MOV" else frames

    def _decode(self, target: int) -> Generator[_Block, None, None]:
        """Yield the audio from its start, or after a seek, from shortly before ``target``."""
        position = 0
        for start, stop in self._container.parts:
            with self._track(start, stop) as track:
                for block in self._decode_track(track, position, target):
                    position = block.stop
                    yield block
                    if position > limits.MAX_CLIP_HOURS * 3600 * self.rate:
                        raise DevsimError(
                            f"it lasts over {limits.MAX_CLIP_HOURS} hours, the limit. Cut the file."
                        )

    @contextmanager
    def _track(self, start: int, stop: int) -> Iterator[Any]:
        # FFmpeg is given no name, so it goes by content, and cannot mistake a path for a URL.
        # Raw GSM has no header, and a short one too few packets to be told by them.
        is_gsm = self._path.suffix.lower() == ".gsm" and self._container.starts_as_gsm
        try:
            with (
                FilePart(self._path, start, stop) as file,
                av.open(
                    file,
                    "r",
                    "gsm" if is_gsm else None,
                    container_options=_OPTIONS,
                    metadata_errors="replace",
                ) as media,
            ):
                readable = [track for track in media.streams.audio if track.codec_context]
                if media.streams.video and not media.streams.audio:
                    raise NoSoundError(
                        "the file is a video with no sound. Remove it, or replace it."
                    )
                if not readable:
                    raise AudioError(f"{self._path} {_NOT_AUDIO}")
                default = (t for t in readable if t.disposition & av.stream.Disposition.default)
                yield next(default, readable[0])
        except av.FFmpegError as error:
            raise AudioError(f"{self._path} {_NOT_AUDIO}") from error

    def _decode_track(self, track: Any, position: int, target: int) -> Iterator[_Block]:
        kind = track.container.format.name.partition(",")[0]
        frames = self._packets(track, kind)
        frame = next(frames, None)
        if frame is None:
            raise DevsimError("the file is empty or corrupt: it gives no samples. Copy it again.")
        declared = self._declared_frames(track, kind, frame.sample_rate)
        if not self.rate:
            self._describe(track, kind, frame, declared)
            yield _Block(0, np.empty((0, self.channels)))
        if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
            raise self._changes(position)
        end = position + declared
        if target:
            origin = frame.pts or 0
            seconds = target / self.rate - _SETTLING_SECONDS
            track.container.seek(origin + int(seconds / track.time_base), stream=track)
            frames = self._packets(track, kind, after_seek=True)
            if (frame := next(frames, None)) is None:
                return
            position = round((frame.pts - origin) * track.time_base * self.rate)
        queue = av.AudioFifo()
        while frame is not None:
            frame.pts = None  # or the queue refuses rounded times
            try:
                queue.write(frame)
            except ValueError:
                raise self._changes(position + queue.samples) from None
            if queue.samples >= _BLOCK_FRAMES + _MOST_PADDING_FRAMES:
                yield _Block(position, _as_array(queue.read(_BLOCK_FRAMES)))
                position += _BLOCK_FRAMES
            frame = next(frames, None)
        rest = _as_array(queue.read())
        excess = position + len(rest) - end
        if declared and excess < -_MOST_FRAMES_MISSING:
            raise DevsimError(TRUNCATED)
        # These declare the padding of their last packet, and it is still there.
        if kind == "mov" or _is_whole_vorbis(track, kind):
            rest = rest[: len(rest) - _padding(excess, len(rest))]
        yield _Block(position, rest)

    def _packets(self, track: Any, kind: str, after_seek: bool = False) -> Iterator[Any]:
        """Yield each packet's samples. To skip a bad one would shift all that follows it."""
        ragged = kind in _UNFRAMED or not track.duration
        decoder, seconds, failed = track.codec_context, 0.0, False
        # FFmpeg miscounts the padding of a Vorbis that fits in one page. A bare packet keeps it.
        untrimmed = _is_whole_vorbis(track, kind)
        for packet in track.container.demux(track):
            try:
                frames = decoder.decode(_bare(packet) if untrimmed and packet.size else packet)
            except av.FFmpegError:
                failed = bool(seconds) or not (ragged or after_seek)
                continue
            if failed and not packet.size:
                break  # what the decoder still holds belongs to the bad packet
            for frame in frames:
                if failed:
                    raise DevsimError(
                        f"the file is corrupt after {seconds:,.1f} s, or goes on with another that "
                        "was joined to it. Copy it again, or mend it with `ffmpeg -i IN OUT.wav`."
                    )
                seconds += frame.samples / frame.sample_rate
                yield frame
        if failed and not ragged:
            raise DevsimError(TRUNCATED)

    def _declared_frames(self, track: Any, kind: str, rate: int) -> int:
        """Return the length where the file states it and must keep to it, or else 0."""
        ticks = track.duration or 0
        if kind == "ogg":  # in a piece of a longer stream, it may count from the stream's start
            ticks -= track.start_time or 0
        elif not (kind == "mov" or (kind == "mp3" and self._container.mp3_declares_length)):
            return 0
        return max(round(ticks * track.time_base * rate), 0)

    def _describe(self, track: Any, kind: str, frame: Any, declared: int) -> None:
        self.rate, self.channels = frame.sample_rate, frame.layout.nb_channels
        self.subtype: str = track.codec_context.codec.canonical_name.upper()
        self.container, self.decoded_bits = kind.upper(), frame.format.bits
        cover = av.stream.Disposition.attached_pic
        self.is_video = any(not t.disposition & cover for t in track.container.streams.video)
        header = track.codec_context.extradata or b""
        is_opus = header.startswith(b"OpusHead")
        self.original_rate = int.from_bytes(header[12:16], "little") if is_opus else None
        self.declared_frames = declared
        if len(self._container.parts) == 1:
            guess = (track.container.duration or 0) * self.rate // av.time_base
            self.estimated_frames = declared or guess
            self._may_seek = bool(declared)  # these formats time their packets to the sample

    def _changes(self, position: int) -> DevsimError:
        return DevsimError(
            f"its sample rate or channels change after {position / self.rate:,.1f} s, as in files "
            "that were joined, or are corrupt. Use the separate files, or copy it again."
        )


def _count_by_packets(track: Any, is_mp3: bool) -> int:
    """Decode the ends, where the codec's delay and padding are cut, and count what lies between.

    Returns 0 if a packet between them may be no ordinary one.
    """
    packets = track.container.demux(track)
    head = [frame.samples for packet in islice(packets, _END_PACKETS) for frame in packet.decode()]
    if len(head) < 2:  # the first may be cut short
        return 0
    tail, between = deque(islice(packets, _END_PACKETS)), 0
    for newest in packets:
        tail.append(newest)
        packet = tail.popleft()
        if packet.is_discard or not packet.size or (is_mp3 and memoryview(packet)[0] != _MP3_SYNC):
            return 0
        between += 1
    ending = sum(frame.samples for packet in tail for frame in packet.decode())
    return int(sum(head) + between * head[-1] + ending)


def _padding(excess: int, available: int) -> int:
    """Return the frames past the declared end if they can be the last packet's padding, else 0."""
    return excess if 0 < excess < min(_MOST_PADDING_FRAMES, available) else 0


def _is_whole_vorbis(track: Any, kind: str) -> bool:
    return kind == "ogg" and track.codec_context.name == "vorbis" and not track.start_time


def _bare(packet: Any) -> Any:
    bare = av.Packet(bytes(packet))
    bare.pts, bare.time_base = packet.pts, packet.time_base
    return bare


def _as_array(frame: Any) -> NDArray[Any]:
    samples: NDArray[Any] = frame.to_ndarray()
    return samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)


def _copy_as_float(samples: NDArray[Any], out: Samples) -> None:
    for channel in range(samples.shape[1]):  # several times faster than one transposing copy
        out[:, channel] = samples[:, channel]
    if samples.dtype.kind == "u":
        out -= 128
    if samples.dtype.kind != "f":
        out *= np.float32(2.0 ** (1 - 8 * samples.itemsize))
