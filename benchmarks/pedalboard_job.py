"""The pedalboard peer, as a whole command: ``pedalboard_job.py JOB.json``.

It has every core, loads each response once per process, and reads each clip once.
"""

import json
import sys
from multiprocessing import Pool
from pathlib import Path

import pedalboard
from pedalboard.io import AudioFile

RATE = 44_100
BLOCK = 2048  # the fastest of the sizes from 1,024 to 32,768

job = json.loads(Path(sys.argv[1]).read_text())
boards = {}


def render(task: tuple[str, list[str]]) -> None:
    source, names = task
    with AudioFile(source).resampled_to(RATE) as file:
        audio = file.read(file.frames)
    mono = audio if len(audio) == 1 else audio.mean(axis=0, keepdims=True)
    for name in names:
        if name not in boards:
            response, compressor = job["devices"][name]
            effects = [pedalboard.Convolution(response), pedalboard.Compressor(*compressor)]
            boards[name] = pedalboard.Pedalboard(effects)
        path = f"{job['out']}/{Path(source).stem}-{name}.{job['format']}"
        with AudioFile(path, "w", RATE, 1, bit_depth=24) as file:
            file.write(boards[name](mono, RATE, buffer_size=BLOCK))


if __name__ == "__main__":
    with Pool(job["cores"]) as pool:
        pool.map(render, [(source, list(job["devices"])) for source in job["sources"]])
