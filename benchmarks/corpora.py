"""Benchmark inputs: many distinct clips made from a few real ones, and whole commands timed."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from devsim.files.audio_reader import ALL_CHANNELS, read_audio
from devsim.files.audio_writer import write_audio

DEVSIM = [sys.executable, "-m", "devsim"]


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def real_folder(edition: str) -> Path:
    """Return the real TAU clips: ``2020`` is mono at 44.1 kHz, ``2019`` binaural at 48 kHz."""
    if not os.environ.get("DEVSIM_TEST_DATA"):
        sys.exit("Set DEVSIM_TEST_DATA to a folder with tau-audio/2019 and tau-audio/2020.")
    return Path(os.environ["DEVSIM_TEST_DATA"]) / "tau-audio" / edition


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
