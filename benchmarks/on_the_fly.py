"""``RandomDevice`` against pedalboard and audiomentations: one core, clips in memory, CPU time.

With the paper's devices, each tool draws one of the same responses for a clip, convolves, and
compresses or limits. The peers' objects are built beforehand, with every response loaded.

``consumer`` meets a usual recipe of audiomentations for the same purpose: a measured microphone,
an equaliser, noise, a gain and clipping, each on a share of the clips. devsim records every clip.

The tools take turns. With the paper's devices each gets its best round. With ``consumer`` each gets
its mean over all rounds, so that what a device costs at its first use is counted.

Run: pip install -r benchmarks/requirements.txt; python benchmarks/on_the_fly.py
"""

import copy
import random
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import audiomentations
import numpy as np
import pedalboard
from corpora import excerpts, real_data, real_folder, real_speech
from threadpoolctl import threadpool_limits

import devsim
from devsim.files.audio_reader import read_audio
from devsim.stages.encoders import RoundTrip

DEVICES = "S1-S6"
RATE = 44_100
LEVEL_DBFS = -24.0
CLIPS_PER_ROUND = {1: 300, 10: 40}  # by a clip's seconds
PEDALBOARD_BLOCK = 2048  # faster than its default of 8192, or a whole clip

FIRST_USE = f"""
import time, numpy, devsim
start = time.perf_counter()
transform = devsim.RandomDevice("consumer", p=1, level_dbfs={LEVEL_DBFS})
loaded = time.perf_counter()
transform(numpy.ones(16_000, "float32"), 16_000)
print(loaded - start, time.perf_counter() - loaded)
"""

Transform = Callable[[np.ndarray, int], np.ndarray]


class Case(NamedTuple):
    rate: int
    seconds: tuple[float, float]
    clips: int

    def __str__(self) -> str:
        lengths = " to ".join(f"{seconds:g}" for seconds in dict.fromkeys(self.seconds))
        return f"{lengths} s at {self.rate / 1000:g} kHz"


CASES = (
    Case(16_000, (1, 1), 600),
    Case(16_000, (10, 10), 150),
    Case(16_000, (1, 5), 300),
    Case(44_100, (1, 1), 400),
    Case(44_100, (10, 10), 80),
)


def paper_transforms(folder: Path) -> dict[str, Transform]:
    """Return each tool's transform over the same responses, with a compressor or a limiter."""
    devices = devsim.load_devices(DEVICES)
    boards = []
    for device in devices:
        c = device.compressor
        for response in device.responses:
            path = devsim.save_device(device, folder) / response.file
            compressor = pedalboard.Compressor(c.threshold_db, c.ratio, c.attack_ms, c.release_ms)
            boards.append(pedalboard.Pedalboard([pedalboard.Convolution(str(path)), compressor]))
    convolve = audiomentations.ApplyImpulseResponse(folder, p=1, lru_cache_size=len(boards))
    return {
        "devsim": devsim.RandomDevice(devices, p=1, level_dbfs=LEVEL_DBFS),
        "pedalboard": lambda clip, rate: random.choice(boards)(clip, rate, PEDALBOARD_BLOCK),
        "audiomentations": audiomentations.Compose([convolve, audiomentations.Limiter(p=1)]),
    }


def recipe(*more: Transform) -> Transform:
    return audiomentations.Compose(
        [
            audiomentations.ApplyImpulseResponse(real_data("responses/micirp"), p=0.4),
            audiomentations.SevenBandParametricEQ(p=0.5),
            audiomentations.AddColorNoise(p=0.8),
            audiomentations.Gain(p=0.8),
            audiomentations.ClippingDistortion(p=0.1),
            *more,
        ]
    )


def consumer_transforms() -> dict[str, Transform]:
    """Return the tools. devsim's get new copies of the pool, for which nothing is cached."""
    pool, other = (copy.deepcopy(devsim.load_devices("consumer")) for _ in range(2))
    uncoded = [replace(device, codec=None) for device in other]
    return {
        "without codecs": devsim.RandomDevice(uncoded, p=1, seed=0, level_dbfs=LEVEL_DBFS),
        "recipe": recipe(),
        "with codecs": devsim.RandomDevice(pool, p=1, seed=0, level_dbfs=LEVEL_DBFS),
        "recipe with MP3": recipe(audiomentations.Mp3Compression(p=0.4)),
    }


def milliseconds_per_clip(transform: Transform, clips: Sequence[np.ndarray], rate: int) -> float:
    """Return the CPU time of all threads, since audiomentations' MP3 uses two."""
    start = time.process_time()
    outputs = [transform(clip, rate) for clip in clips]
    milliseconds = 1000 * (time.process_time() - start) / len(clips)
    if not all(o.shape == c.shape for o, c in zip(outputs, clips, strict=True)):
        sys.exit(f"{transform} changed the length of a clip.")
    if sum(not np.array_equal(o, c) for o, c in zip(outputs, clips, strict=True)) < len(clips) / 2:
        sys.exit(f"{transform} left most clips as they were.")
    return milliseconds


def time_paper(seconds: int, folder: Path, rounds: int) -> dict[str, float]:
    """Return each tool's milliseconds per clip. Two more rounds fill its caches first."""
    noise = np.random.default_rng(0).standard_normal((CLIPS_PER_ROUND[seconds], seconds * RATE))
    clips = list((noise * 10 ** (LEVEL_DBFS / 20)).astype(np.float32))
    tools = paper_transforms(folder)
    best = dict.fromkeys(tools, np.inf)
    for _ in range(rounds + 2):
        for name, transform in tools.items():
            best[name] = min(best[name], milliseconds_per_clip(transform, clips, RATE))
    return best


def time_consumer(case: Case, audio: np.ndarray, rounds: int) -> dict[str, float]:
    """Return each tool's milliseconds per clip, and devsim's within the codecs' round trips."""
    means, round_trip = Counter(), RoundTrip.run
    tools = consumer_transforms()

    def timed_round_trip(*arguments: object) -> np.ndarray:
        start = time.thread_time()
        decoded = round_trip(*arguments)
        means["codecs"] += 1000 * (time.thread_time() - start) / case.clips / rounds
        return decoded

    seconds = np.random.default_rng(0).uniform(*case.seconds, (rounds, case.clips))
    for lengths in (seconds * case.rate).astype(int):
        clips = excerpts(audio, lengths)
        with mock.patch.object(RoundTrip, "run", timed_round_trip):
            for name, transform in tools.items():
                means[name] += milliseconds_per_clip(transform, clips, case.rate) / rounds
    return means


def print_paper(rounds: int) -> None:
    print(f"\n`RandomDevice` with {DEVICES} at {RATE / 1000:g} kHz, in ms of CPU for each clip\n")
    print("| Clips | devsim | pedalboard | audiomentations |")
    print("|---|--:|--:|--:|")
    for seconds in CLIPS_PER_ROUND:
        with tempfile.TemporaryDirectory() as folder:
            ours, *peers = time_paper(seconds, Path(folder), rounds).values()
        cells = " | ".join(f"{ms:.2f} ({ms / ours:.1f}x)" for ms in peers)
        print(f"| {seconds} s | {ours:.2f} | {cells} |", flush=True)


def print_consumer(rounds: int) -> None:
    scenes = [read_audio(path)[0] for path in sorted(real_folder("2020").glob("*.wav"))]
    audio = {16_000: real_speech(16_000), 44_100: np.concatenate(scenes)}
    time_consumer(Case(22_050, (1, 1), 100), audio[16_000], 1)  # loads each tool's libraries
    print("\n`RandomDevice` with `consumer`, in ms of CPU for each clip\n")
    print("| Clips | Without codecs | The recipe | With codecs | Outside them | With MP3 |")
    print("|---|--:|--:|--:|--:|--:|")
    for case in CASES:
        ms = time_consumer(case, audio[case.rate], rounds)
        plain, coded = ms["without codecs"], ms["with codecs"]
        print(
            f"| {case} | {plain:.2f} | {ms['recipe']:.2f} ({ms['recipe'] / plain:.1f}x) "
            f"| {coded:.2f} | {coded - ms['codecs']:.2f} "
            f"| {ms['recipe with MP3']:.2f} ({ms['recipe with MP3'] / coded:.1f}x) |",
            flush=True,
        )
    fresh = subprocess.run([sys.executable, "-c", FIRST_USE], capture_output=True, check=True)
    loading, first = map(float, fresh.stdout.split())
    print(f"\nLoading `consumer` takes {loading:.2f} s, and a first clip {first:.2f} s.")


def main(rounds: int = 3) -> None:
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002 (audiomentations draws from it)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="audiomentations")
        print_paper(rounds)
        print_consumer(rounds)


if __name__ == "__main__":
    main()
