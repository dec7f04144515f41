"""Whether libsndfile will decode all of a recording. It stops early without any error."""

import re
from pathlib import Path
from typing import Any, BinaryIO

import soundfile

from devsim.errors import DevsimError

_REMEDY = "Copy it again, or if it is complete, mend it with `ffmpeg -i IN OUT.wav`."
# What libsndfile's log says of WAV, AIFF, RF64 and W64, and then of Ogg.
_SHORT_CHUNK = re.compile(r"^\s*(?:data|SSND|Riff size|riff) : (\d+) \(should be (\d+)\)", re.M)
_UNFINISHED_OGG = re.compile("lacks an end-of-stream|ended unexpectedly")
_UNKNOWN_FRAMES = (1 << 63) - 1
_MP3_END_TAG_BYTES = 8192
_MP3_FIRST_FRAME_BYTES = 4096


def check_complete(sound: Any, path: Path) -> None:
    """Refuse an open ``SoundFile`` that holds less, or more, than it declares."""
    log = sound.extra_info
    short = any(int(declared) > int(held) for declared, held in _SHORT_CHUNK.findall(log))
    if sound.frames == _UNKNOWN_FRAMES:
        raise DevsimError(f"the file is truncated, or does not declare its length. {_REMEDY}")
    if short or _UNFINISHED_OGG.search(log) or (sound.format == "MP3" and _mp3_is_short(path)):
        raise DevsimError(f"the file is truncated: it holds less than it declares. {_REMEDY}")


def _mp3_is_short(path: Path) -> bool:
    """Decode an MP3's last declared sample. Bytes left after it are audio that would be lost."""
    with (
        path.open("rb", buffering=0) as file,
        soundfile.SoundFile(file.fileno(), closefd=False) as sound,
    ):
        try:
            sound.seek(max(sound.frames - 1, 0))
            reached = len(sound.read(1))
        except soundfile.SoundFileError:
            return True
        if path.stat().st_size - file.tell() > _MP3_END_TAG_BYTES:
            raise DevsimError(
                "the MP3 goes on past the length that it declares, as piped or joined ones do. "
                "Convert it with `ffmpeg -i IN.mp3 OUT.wav`."
            )
        return not reached and _declares_length(file)


def _declares_length(mp3: BinaryIO) -> bool:
    """Without a Xing or Info frame, the length is only libsndfile's estimate."""
    mp3.seek(0)
    head = mp3.read(10)
    if head.startswith(b"ID3"):
        mp3.seek(sum(byte << 7 * place for place, byte in enumerate(head[:5:-1])), 1)
    return bool(re.search(b"Xing|Info", mp3.read(_MP3_FIRST_FRAME_BYTES)))
