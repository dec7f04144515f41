"""Benchmark inputs: many distinct clips made from a few real ones, and whole commands timed."""

import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import soundfile

from devsim.files.audio_reader import ALL_CHANNELS, read_audio
from devsim.files.audio_writer import write_audio

DEVSIM = [sys.executable, "-m", "devsim"]
FFMPEG = "ffmpeg -nostdin -v error"


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def real_data(name: str) -> Path:
    """Return a folder of the real data that the tests use."""
    if not os.environ.get("DEVSIM_TEST_DATA"):
        sys.exit(f"Set DEVSIM_TEST_DATA to a folder with {name}.")
    return Path(os.environ["DEVSIM_TEST_DATA"]) / name


def real_folder(edition: str) -> Path:
    """Return the real TAU clips: ``2020`` is mono at 44.1 kHz, ``2019`` binaural at 48 kHz."""
    return real_data(f"tau-audio/{edition}")


def write_clips(paths: Iterable[Path], seconds: float, edition: str = "2020") -> None:
    """Write a distinct 24-bit clip at each path: real audio at a random start and gain."""
    clips = [
        read_audio(p, channel=ALL_CHANNELS) for p in sorted(real_folder(edition).glob("*.wav"))
    ]
    audio, rate = np.concatenate([samples for samples, _ in clips]), clips[0][1]
    frames = round(seconds * rate)
    looped = np.tile(audio, (frames // len(audio) + 2, 1))
    rng = np.random.default_rng(0)
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        start, gain = rng.integers(len(audio)), np.float32(rng.uniform(0.5, 0.9))
        write_audio(path, looped[start : start + frames] * gain, rate)


def run(command: Sequence[object], stdin: Path | str = os.devnull) -> Cost:
    """Run a whole command, and return its wall time and its peak resident memory."""
    # A child starts with its parent's peak, so a small program in between takes the reading.
    meter = shutil.which("time") or sys.exit("Install GNU time.")
    with open(stdin) as lines, tempfile.NamedTemporaryFile("r") as reading:
        measured = [meter, "-f", "%M", "-o", reading.name, *map(str, command)]
        start = time.perf_counter()
        result = subprocess.run(measured, stdin=lines, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if result.returncode:
            sys.exit(f"{command} failed:\n{result.stdout}{result.stderr}")
        return Cost(seconds, int(reading.read()) / 1024)


def real_speech(rate: int) -> np.ndarray:
    """Return a few minutes of real speech at ``rate`` Hz: words of Speech Commands, end to end."""
    files = sorted(real_data("speech-commands/good").glob("*/*.flac"))[::4]
    return np.concatenate([read_audio(path, rate=rate)[0] for path in files])


def excerpts(audio: np.ndarray, lengths: Iterable[int]) -> list[np.ndarray]:
    """Return a clip of each length in samples, from a random start in the looped audio."""
    rng = np.random.default_rng(0)
    return [audio.take(rng.integers(len(audio)) + np.arange(n), mode="wrap") for n in lengths]


def quoted(path: Path) -> str:
    """Return a path as a word for the shell."""
    return shlex.quote(str(path))


def in_shells(lines: Sequence[str], work: Path) -> list[object]:
    """Return a command that runs each line in a shell, as many at a time as there are cores."""
    (work / "lines").write_text("\0".join(lines))
    return ["xargs", "-a", work / "lines", "-0", "-P", joblib.cpu_count(), "-n", 1, "sh", "-c"]


def seconds_to_write(command: Sequence[object], out: Path, audio_seconds: float) -> float:
    """Time a command that must put so much audio, as WAV, into the new folder ``out``."""
    out.mkdir()
    seconds = run(command).seconds
    written = sum(soundfile.info(path).duration for path in out.rglob("clip*.wav"))
    shutil.rmtree(out)
    if not math.isclose(written, audio_seconds, rel_tol=0.02):  # codecs may pad each file
        sys.exit(f"A tool wrote {written:,.0f} s of audio, and not {audio_seconds:,.0f} s.")
    return seconds
