"""What a container says about its own bytes: where the audio lies, and whether it is all there.

libsndfile and FFmpeg both read a file that was cut short without an error, and libsndfile reads
only as far as a header declares. So the sizes are compared here, before any decoding.
"""

import io
import re
import struct
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from devsim.errors import DevsimError

TRUNCATED = (
    "the file is truncated: it holds less than it declares. Copy it again, or keep what is left "
    "with `ffmpeg -i IN OUT.wav`."
)
JOINED = (
    "the file goes on with a second header after its audio, as files joined with `cat` do. "
    "Use the separate files, or export it again."
)

ByteOrder = Literal["little", "big"]

PCM_TAG, _EXTENSIBLE_TAG = 1, 0xFFFE
_PCM_GUID = bytes.fromhex("0100000000001000800000aa00389b71")

# What FFmpeg, arecord, LAME, SoX (twice) and GStreamer declare before they know the size.
_PLACEHOLDERS = (0xFFFFFFFF, 0x80000000, 0x7FFFFFFF, 0x7FFFF000, 0x7F000000, 0x7FFF0000)
_LEAST_64_BIT_PLACEHOLDER = 1 << 62
_LEAST_UNDECLARED_BYTES = 4096
_OPENING_BYTES = 4096  # hold most headers, which are then read at once
_MOST_CHUNKS = 10_000
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
# An MP3's first packet may be a table of contents, which gives the size of the whole in bytes.
_MP3_CONTENTS = re.compile(
    rb"\xff[\xe0-\xff].{11,36}?(?:(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}|VBRI.{6})(.{4})",
    re.DOTALL,
)
_MATROSKA = b"\x1a\x45\xdf\xa3"
_OGG_PAGE = struct.Struct("<4sxB20xB")
_OGG_FIRST_PAGE = 2


class _Chunking(NamedTuple):
    """How a format lays out its chunks. All sizes are in bytes."""

    order: ByteOrder
    first: int
    name_size: int
    length_size: int
    alignment: int
    header_counts: bool = False


_RIFF = _Chunking("little", 12, 4, 4, 2)
_CHUNKINGS = {
    b"RIFF": _RIFF,
    b"RF64": _RIFF,
    b"BW64": _RIFF,
    b"RIFX": _Chunking("big", 12, 4, 4, 2),
    b"FORM": _Chunking("big", 12, 4, 4, 2),
    b"riff": _Chunking("little", 40, 16, 8, 8, header_counts=True),
    b"caff": _Chunking("big", 8, 4, 8, 1),
}


class WaveFormat(NamedTuple):
    """The fields of a WAV's ``fmt`` chunk that tell how its samples are packed."""

    tag: int
    channels: int
    rate: int
    block_bytes: int
    bits: int
    is_pcm: bool

    @property
    def is_padded_24(self) -> bool:
        """Whether each sample has 24 bits in four bytes."""
        return (self.tag, self.bits, self.block_bytes) == (PCM_TAG, 24, 4 * self.channels)


class SampleData(NamedTuple):
    """Where samples start. If ``unsized``, they reach the file's end, whatever their ``size``."""

    offset: int
    order: ByteOrder
    unsized: bool
    wave: WaveFormat | None = None
    size: int = 0


class FilePart(io.RawIOBase):
    """The bytes of a file from ``start`` to ``stop``, as a file with no name."""

    def __init__(self, path: Path, start: int, stop: int) -> None:
        self._start, self._stop = start, stop
        self._file = path.open("rb", buffering=0)
        self._file.seek(start)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = (self._start, self._file.tell(), self._stop)[whence]
        return self._file.seek(min(max(origin + offset, self._start), self._stop)) - self._start

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(memoryview(buffer)[: self._stop - self._file.tell()])

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


class Container:
    """An open file's container, from after any ID3 tags. One that is cut short is refused.

    ``samples`` is set for WAV, RF64, W64, AIFF, CAF and AU. ``parts`` holds the range of bytes of
    each stream that has to be decoded by itself: only a chained Ogg has several.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, io.SEEK_END)
        self.start = file.seek(0)
        self._opening = file.read(_OPENING_BYTES)
        while (head := self._bytes(self.start, 64)).startswith(b"ID3") and len(head) >= 10:
            tag_size = sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
            self.start += tag_size + (20 if head[5] & 0x10 else 10)
        if self.start > self.size:
            raise DevsimError(TRUNCATED)
        self._head = head
        self.samples: SampleData | None = None
        self.parts = [(self.start, self._end_before_tags())]
        magic = head[:4]
        if magic in _CHUNKINGS:
            self.samples = self._find_samples(_CHUNKINGS[magic])
        elif magic == b".snd":
            offset, declared = self._number(self.start + 4, 4), self._number(self.start + 8, 4)
            offset += self.start
            self.samples = SampleData(offset, "big", self._is_unsized(offset, declared, 1))
        elif magic == b"NIST":
            self._check_sphere()
        elif magic == b"OggS":
            self.parts = list(pairwise([*self._ogg_links(), self.size]))
        elif magic == _MATROSKA:
            self._check_matroska()
        elif head[4:8] == b"ftyp":
            self._check_boxes()

    @property
    def is_ogg_or_mpeg(self) -> bool:
        """Whether it holds what libsndfile would open, although it cannot be trusted with it."""
        if self.samples and self.samples.wave:
            return self.samples.wave.tag in (0x50, 0x55)
        return self._head.startswith((b"OggS", b"\xff"))

    @property
    def plain_wave(self) -> WaveFormat | None:
        """The format of a RIFF WAV with a true size and packed samples of 16 or 24 bits."""
        data = self.samples
        if not (data and (wave := data.wave)) or data.unsized or self._head[:4] != b"RIFF":
            return None
        packed = wave.bits in (16, 24) and 8 * wave.block_bytes == wave.bits * wave.channels > 0
        return wave if wave.is_pcm and packed else None

    @property
    def starts_as_gsm(self) -> bool:
        """Whether it opens with the four bits that open each packet of raw GSM."""
        return b"\xd0" <= self._head[:1] <= b"\xdf"

    @property
    def mp3_declares_length(self) -> bool:
        """Whether an MP3's table of contents covers the file. If not, FFmpeg guesses a length."""
        contents = _MP3_CONTENTS.match(self._head)
        start, stop = self.parts[0]
        return contents is not None and stop - start < 1.05 * int.from_bytes(contents[1])

    def _bytes(self, position: int, count: int) -> bytes:
        if 0 <= position <= _OPENING_BYTES - count:
            return self._opening[position : position + count]
        self._file.seek(min(position, self.size))
        return self._file.read(count)

    def _number(self, position: int, count: int, order: ByteOrder = "big") -> int:
        return int.from_bytes(self._bytes(position, count), order)

    def _end_before_tags(self) -> int:
        """A picture in a closing APE tag may look like packets of MP3."""
        if not self._head.startswith(b"\xff"):
            return self.size
        end = self.size
        if end >= 128 and self._bytes(end - 128, 3) == b"TAG":
            end -= 128
        if end >= 32 and (footer := self._bytes(end - 32, 32)).startswith(b"APETAGEX"):
            end -= int.from_bytes(footer[12:16], "little") + (32 if footer[23] & 0x80 else 0)
        return max(end, self.start)

    def _chunks(self, layout: _Chunking) -> Iterator[tuple[bytes, int, int]]:
        """Yield each chunk's name, and the position and declared size of its content."""
        position, header = self.start + layout.first, layout.name_size + layout.length_size
        for _ in range(_MOST_CHUNKS):
            if position + header > self.size:
                return
            size = self._number(position + layout.name_size, layout.length_size, layout.order)
            size = max(size - header, 0) if layout.header_counts else size
            yield self._bytes(position, 4), position + header, size
            position += header + size + -size % layout.alignment

    def _find_samples(self, layout: _Chunking) -> SampleData | None:
        wave, large_size, block = None, None, 1
        for name, position, size in self._chunks(layout):
            if name == b"fmt " and not wave:
                wave = _wave_format(self._bytes(position, min(size, 40)), layout.order)
                block = wave.block_bytes
            elif name == b"COMM":
                block = self._number(position, 2) * -(-self._number(position + 6, 2) // 8)
            elif name == b"ds64":
                large_size = self._number(position + 8, 8, "little")
            elif name in (b"data", b"SSND"):
                if name == b"SSND":
                    preamble = 8 + self._number(position, 4)
                    position, size = position + preamble, max(size - preamble, 0)
                if size == 0xFFFFFFFF and large_size is not None:
                    size = large_size
                unsized = self._is_unsized(position, size, block)
                return SampleData(position, layout.order, unsized, wave, size)
        return None

    def _is_unsized(self, offset: int, declared: int, block: int) -> bool:
        """Whether the writer never came back to put the samples' final size into the header."""
        end = offset + declared
        if declared and end + declared % 2 == self.size and declared < min(_PLACEHOLDERS) - block:
            return False  # as in most files
        after = self._bytes(end + declared % 2, 4)
        if after in (b"RIFF", b"RF64", b"riff", b"FORM", b".snd", b"caff"):
            raise DevsimError(JOINED)
        if self._tag_follows(end) or self._tag_follows(end + declared % 2):
            return False
        # Some writers round their placeholder down to whole blocks.
        if any(0 <= size - declared < max(block, 1) for size in _PLACEHOLDERS):
            return True
        if declared >= _LEAST_64_BIT_PLACEHOLDER:
            return True
        if end > self.size:
            raise DevsimError(TRUNCATED)
        if not declared:
            return end < self.size
        # A recorder that updates its header now and then leaves sound after the declared end.
        return self.size - end >= _LEAST_UNDECLARED_BYTES and self._is_stale(end)

    def _is_stale(self, end: int) -> bool:
        """Whether a WAV ends with its samples, by its header, and more than padding follows."""
        declared_end = self.start + 8 + self._number(self.start + 4, 4, "little")
        return (
            self._head.startswith(b"RIFF")
            and declared_end <= end + 1
            and any(self._bytes(end, _LEAST_UNDECLARED_BYTES))
        )

    def _tag_follows(self, position: int) -> bool:
        head = self._bytes(position, 8)
        size = min(int.from_bytes(head[4:], "little"), int.from_bytes(head[4:], "big"))
        is_chunk = bool(_CHUNK_NAME.match(head)) and position + 8 + size <= self.size
        return is_chunk or head.startswith(_TAGS)

    def _check_sphere(self) -> None:
        header = self._bytes(self.start, 1024)
        fields = dict(re.findall(rb"(\w+) -(?:i|s1) (\d+)", header))
        names = (b"sample_count", b"channel_count", b"sample_n_bytes")
        frames, channels, width = (int(fields.get(name, 0)) for name in names)
        if b"embedded" not in header and 1024 + frames * channels * width > self.size:
            raise DevsimError(TRUNCATED)

    def _ogg_links(self) -> list[int]:
        """Return where each link of a chain starts. A live recording may stop after any page."""
        links, position, opening = [self.start], self.start, True
        while position < self.size:
            page = self._bytes(position, _OGG_PAGE.size + 255)
            if not b"OggS".startswith(page[:4]):
                return links  # a tag, or damage that decoding will find
            if len(page) < _OGG_PAGE.size:
                raise DevsimError(TRUNCATED)
            _, flags, lacings = _OGG_PAGE.unpack_from(page)
            if flags & _OGG_FIRST_PAGE and not opening:
                links.append(position)
            opening = bool(flags & _OGG_FIRST_PAGE)
            position += _OGG_PAGE.size + lacings + sum(page[_OGG_PAGE.size :][:lacings])
        if position > self.size:
            raise DevsimError(TRUNCATED)
        return links

    def _check_matroska(self) -> None:
        position = self.start
        for _ in ("header", "segment"):
            # A size's leading zeros give its width, and all ones stand for "not known".
            width = 9 - self._number(position + 4, 1).bit_length()
            unknown = (1 << 7 * width) - 1
            size = self._number(position + 4, width) & unknown
            position += 4 + width + size
            if size != unknown and position > self.size:
                raise DevsimError(TRUNCATED)
        if self._bytes(position, 4) == _MATROSKA:
            raise DevsimError(JOINED)

    def _check_boxes(self) -> None:
        position = self.start
        while _CHUNK_NAME.match(name := self._bytes(position + 4, 4)):
            if name == b"ftyp" and position > self.start:
                raise DevsimError(JOINED)
            size = self._number(position, 4)
            size = self._number(position + 8, 8) if size == 1 else size
            if size < 8:
                return  # it goes on to the end
            position += size
            if position > self.size and name in (b"mdat", b"moov", b"moof"):
                raise DevsimError(TRUNCATED)


def _wave_format(chunk: bytes, order: ByteOrder) -> WaveFormat:
    fields = struct.unpack_from(
        f"{'<' if order == 'little' else '>'}HHI4xHH", chunk.ljust(16, b"\0")
    )
    tag, channels, rate, block_bytes, bits = fields
    is_pcm = tag == PCM_TAG or (tag == _EXTENSIBLE_TAG and chunk[24:] == _PCM_GUID)
    return WaveFormat(tag, channels, rate, block_bytes, bits, is_pcm)
