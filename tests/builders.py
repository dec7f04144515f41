"""Small corpora and devices for tests, written without the package's own writers."""

import csv
import hashlib
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import soundfile

COMMAND = [sys.executable, str(Path(__file__).parents[1] / "cli.py")]
COMPRESSOR = """
[compressor]
threshold_db = -30.0
ratio = 3.0
knee_db = 6.0
attack_ms = 5.0
release_ms = 120.0
makeup_db = 4.0
"""


def noise(seconds=0.3, rate=44100, level=0.05, seed=0, channels=1):
    samples = np.random.default_rng(seed).normal(0, level, (round(seconds * rate), channels))
    return samples[:, 0] if channels == 1 else samples


def write_clip(path, samples=None, rate=44100, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if samples is None:
        samples = noise(rate=rate, seed=zlib.crc32(path.name.encode()))
    if path.suffix.lower() in (".wav", ".flac"):
        options.setdefault("subtype", "PCM_24")
    soundfile.write(path, samples, rate, **options)
    return path


def write_rows(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = ["\t".join(row) for row in [header, *rows]]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def write_meta(folder, rows):
    write_rows(folder / "meta.csv", ["filename", "scene_label", "identifier", "source_label"], rows)


def tau_corpus(folder, locations=4, segments=2, seconds=0.3, level=0.05, channels=1, rate=44100):
    """Two scenes in two cities, as a TAU folder without folds."""
    rows = []
    for place in range(2 * locations):
        scene, city = ("park", "tram")[place % 2], ("lyon", "oslo")[place // 2 % 2]
        for segment in range(segments):
            name = f"audio/{scene}-{city}-{place}-{place * 100 + segment}-a.wav"
            write_clip(folder / name, noise(seconds, rate, level, len(rows), channels), rate)
            rows.append([name, scene, f"{city}-{place}", "a"])
    write_meta(folder, rows)
    return folder


def write_device(folder, responses, compressor=COMPRESSOR, rate=44100, name=None):
    """A device folder as a user writes it by hand."""
    text = f'format = 1\nname = "{name or folder.name}"\norigin = "measured"\n'
    for index, taps in enumerate(responses):
        write_clip(folder / f"r{index}.wav", np.asarray(taps, float), rate, subtype="FLOAT")
        text += f'\n[[responses]]\nfile = "r{index}.wav"\nazimuth_deg = {10 * index}\n'
    (folder / "device.toml").write_text(text + compressor)
    return folder


def snapshot(folder, hidden=True):
    """Return a digest of each file below a folder."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {
        name: hashlib.sha256(path.read_bytes()).hexdigest()
        for name, path in files.items()
        if path.is_file() and (hidden or not name.startswith("."))
    }


def start(*arguments, **options):
    """Start the command in a process of its own."""
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
