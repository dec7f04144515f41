"""Time `devsim devices fit` on as many pairs as TAU 2020 Mobile has for each of S1 to S6.

The pairs are made from the real clips under $DEVSIM_TEST_DATA/tau-audio: each source clip is a
mix of two, shifted and scaled at random, and its target is that clip on a built-in device with
12 angles. They take 2.9 GB in a temporary folder.

    python benchmarks/fit_scale.py [--pairs 1080] [--locations 514] [--device S1] [--jobs 2]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import devsim
from devsim.files.audio_reader import read_audio
from devsim.files.audio_writer import write_audio

RATE = 44_100
LEVEL_DBFS = -28.0


def make_pairs(folder: Path, device: devsim.Device, pairs: int, locations: int) -> None:
    files = sorted(Path(os.environ["DEVSIM_TEST_DATA"]).glob("tau-audio/*/*.wav"))
    clips = [read_audio(file, rate=RATE)[0] for file in files]
    clips = [clip / clip.std() for clip in clips]
    rng = np.random.default_rng(0)
    for number in range(pairs):
        first, second = (
            np.roll(clips[i], rng.integers(RATE * 10)) for i in rng.choice(len(clips), 2)
        )
        mix = first + np.float32(rng.uniform(0, 0.5)) * second
        source = np.clip(mix * np.float32(10 ** (rng.normal(LEVEL_DBFS, 6) / 20)), -1, 1)
        location = f"city-{number % locations}"
        target = device.record(source, RATE, location=location, level_dbfs=LEVEL_DBFS)
        write_audio(folder / f"park-{location}-{number}-a.wav", source, RATE)
        write_audio(folder / f"park-{location}-{number}-{device.name}.wav", target, RATE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=1080)
    parser.add_argument("--locations", type=int, default=514)
    parser.add_argument("--device", default="S1")
    parser.add_argument("--jobs", default="2")
    options = parser.parse_args()
    hidden = devsim.load_device(options.device)
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "pairs"), Path(scratch, "devices")
        source.mkdir()
        make_pairs(source, hidden, options.pairs, options.locations)
        command = [sys.executable, "-m", "devsim", "devices", "fit", "--json"]
        command += ["--source", str(source), "--target", hidden.name]
        command += ["--out", str(out), "--jobs", options.jobs]
        started = time.perf_counter()
        fit = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        seconds = time.perf_counter() - started
        fitted = devsim.load_device(out / hidden.name)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    angles = [Counter(map(hidden.response_index, r.locations)) for r in fitted.responses]
    grouped = sum(max(count.values()) for count in angles)
    print(f"pairs        {fit['pairs']:,}")
    print(f"time         {seconds:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of CPU)")
    print(f"peak memory  {usage.ru_maxrss / 1024:.0f} MB")
    print(f"responses    {fit['responses']} found, {len(hidden.responses)} hidden")
    print(f"locations    {grouped} of {sum(c.total() for c in angles)} with their own angle")
    print(f"median SNR   {fit['score']['snr_db']:.1f} dB held out")
    print(f"unprocessed  {fit['unprocessed']['snr_db']:.1f} dB")


if __name__ == "__main__":
    main()
