"""Decode a folder with PyAV in a pool of processes, and with OUT, write it as mono 24-bit WAV.

Run: python benchmarks/pyav_job.py FOLDER CORES SECONDS_EXPECTED [OUT]
"""

import math
import multiprocessing
import sys
from functools import partial
from pathlib import Path

import av

BLOCK_FRAMES = 1 << 16


def decode(path: Path) -> float:
    """Return the seconds of audio that were decoded."""
    with av.open(path) as media:
        track = media.streams.audio[0]
        return sum(frame.samples for frame in media.decode(track)) / track.rate


def convert(path: Path, out: Path) -> float:
    """Return the seconds of audio that were written."""
    with av.open(path) as media, av.open(out / f"{path.stem}.wav", "w") as wave:
        track, queue = media.streams.audio[0], av.AudioFifo()
        pcm = wave.add_stream("pcm_s24le", track.rate, layout="mono")
        for frame in media.decode(track):
            frame.pts = None
            queue.write(frame)
            if queue.samples >= BLOCK_FRAMES:  # far faster than a frame at a time
                wave.mux(pcm.encode(queue.read()))
        if queue.samples:
            wave.mux(pcm.encode(queue.read()))
        return queue.samples_read / track.rate


if __name__ == "__main__":
    folder, cores, expected, *out = sys.argv[1:]
    job = partial(convert, out=Path(out[0])) if out else decode
    with multiprocessing.get_context("fork").Pool(int(cores)) as pool:
        seconds = sum(pool.map(job, Path(folder).iterdir()))
    if not math.isclose(seconds, float(expected), rel_tol=0.02):
        sys.exit(f"PyAV decoded {seconds:,.0f} s, and not {expected} s.")
