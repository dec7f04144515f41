"""``RandomDevice`` against pedalboard and audiomentations: one core, clips in memory.

Each tool draws one of the same responses for a clip, convolves, and compresses or limits. The
peers' objects are built beforehand, with every response loaded. The tools take turns, and each
gets its best round.

Run: pip install pedalboard audiomentations numpy-audio-limiter; python benchmarks/on_the_fly.py
"""

import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import audiomentations
import numpy as np
import pedalboard

import devsim

DEVICES = "S1-S6"
RATE = 44_100
LEVEL_DBFS = -24.0
CLIPS_PER_ROUND = {1: 300, 10: 40}  # by a clip's seconds
ROUNDS = 5
PEDALBOARD_BLOCK = 2048  # faster than its default of 8192, or a whole clip

Transform = Callable[[np.ndarray, int], np.ndarray]


def transforms(folder: Path) -> dict[str, Transform]:
    """Return each tool's transform over the same devices."""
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


def milliseconds_per_clip(tools: dict[str, Transform], seconds: int) -> dict[str, float]:
    """Return each tool's CPU time per clip. Early rounds fill its caches."""
    noise = np.random.default_rng(0).standard_normal((CLIPS_PER_ROUND[seconds], seconds * RATE))
    clips = (noise * 10 ** (LEVEL_DBFS / 20)).astype(np.float32)
    best = dict.fromkeys(tools, np.inf)
    for _ in range(ROUNDS):
        for name, transform in tools.items():
            start = time.thread_time()
            for clip in clips:
                transform(clip, RATE)
            best[name] = min(best[name], 1000 * (time.thread_time() - start) / len(clips))
    return best


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        tools = transforms(Path(folder))
        for seconds in CLIPS_PER_ROUND:
            times = milliseconds_per_clip(tools, seconds)
            ours = times.pop("devsim")
            peers = ", ".join(
                f"{name} {ms:.2f} ms ({ms / ours:.1f}x)" for name, ms in times.items()
            )
            print(f"On the fly, {seconds} s clips: devsim {ours:.2f} ms, {peers}")


if __name__ == "__main__":
    main()
