"""devsim on MP3 and M4A sources, beside decoding alone: whole commands, on every core.

Decoding alone is the faster of FFmpeg, with many files to a process, and PyAV, in a pool of
processes. It keeps nothing. devsim also puts the audio through a device, and writes it as 24-bit
WAV with lists and checksums, so FFmpeg's plain conversion to such files is timed too. The tools
take turns, and each gets its median round.

Run: python benchmarks/decoding.py
"""

import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
from corpora import DEVSIM, FFMPEG, quoted, run, run_lines, seconds_to_write, write_clips

CORES = joblib.cpu_count()
FILES_PER_PROCESS = 50
DISTINCT_CLIPS, CLIP_SECONDS = 8, 10
ENCODERS = {"mp3": "-c:a libmp3lame", "m4a": "-c:a aac"}

PYAV = """
import multiprocessing, pathlib, sys
import av

def seconds(path):
    with av.open(path) as media:
        track = media.streams.audio[0]
        return sum(frame.samples for frame in media.decode(track)) / track.rate

paths, cores = list(pathlib.Path(sys.argv[1]).iterdir()), int(sys.argv[2])
with multiprocessing.get_context("fork").Pool(cores) as pool:
    decoded = sum(pool.map(seconds, paths))
if abs(decoded / float(sys.argv[3]) - 1) > 0.02:
    sys.exit(f"PyAV decoded {decoded} s.")
"""


class Case(NamedTuple):
    """Each file holds ``repeats`` times a clip. ``options`` go between the command and a source."""

    title: str
    files: int
    repeats: int
    edition: str
    kbps: int
    options: str


CASES = (
    Case("`generate`, 500 mono clips of 10 s", 500, 1, "2020", 96, "generate --source"),
    Case(
        "`generate`, 20 min of stereo for each core, cut into 10 s",
        CORES,
        120,
        "2019",
        128,
        "generate --rate 48000 --segment-seconds 10 --source",
    ),
)


def write_sources(case: Case, extension: str, work: Path) -> list[Path]:
    """Encoding is slow, so a few clips are encoded, and their packets are repeated."""
    clips = [work / f"{n}.wav" for n in range(min(case.files, DISTINCT_CLIPS))]
    write_clips(clips, CLIP_SECONDS, case.edition)
    coded = [clip.with_suffix(f".{extension}") for clip in clips]
    encoder = f"{ENCODERS[extension]} -b:a {case.kbps}k"
    pairs = zip(clips, coded, strict=True)
    run_lines([f"{FFMPEG} -i {quoted(a)} {encoder} {quoted(b)}" for a, b in pairs], work)
    (work / "source").mkdir()
    sources = [work / f"source/clip{n}.{extension}" for n in range(case.files)]
    for n, source in enumerate(sources):
        clip = coded[n % len(coded)]
        if case.repeats == 1:
            shutil.copy(clip, source)
        else:
            loop = ["-stream_loop", case.repeats - 1, "-i", clip, "-c", "copy", source]
            run([*FFMPEG.split(), *loop])
    return sources


def ffmpeg_lines(sources: Sequence[Path], out: Path | None) -> list[str]:
    """Return shell lines that decode the sources, into the folder ``out`` or to nowhere."""
    lines = []
    processes = CORES * -(-len(sources) // (CORES * FILES_PER_PROCESS))
    for share in np.array_split(sources, processes):
        words = [FFMPEG]
        for n, source in enumerate(share):
            target = f"-c:a pcm_s24le {quoted(out / source.stem)}.wav" if out else "-f null -"
            words.append(f"-threads 1 -i {quoted(source)} -map {n} {target}")
        lines.append(" ".join(words))
    return lines


def time_case(case: Case, extension: str, work: Path, rounds: int) -> dict[str, float]:
    """Return each tool's median seconds."""
    sources, out = write_sources(case, extension, work), work / "out"
    audio = case.files * case.repeats * CLIP_SECONDS
    command = [*DEVSIM, *case.options.split(), work / "source", "--out", out, "--device", "S1"]
    tools = {
        "devsim": lambda: seconds_to_write(lambda: run(command), out, audio),
        "FFmpeg": lambda: run_lines(ffmpeg_lines(sources, None), work).seconds,
        "PyAV": lambda: run([sys.executable, "-c", PYAV, work / "source", CORES, audio]).seconds,
        "to WAV": lambda: seconds_to_write(
            lambda: run_lines(ffmpeg_lines(sources, out), work), out, audio
        ),
    }
    times = [{name: tool() for name, tool in tools.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in times) for name in tools}


def main(folder: Path, rounds: int) -> None:
    print(f"\nLossy sources in {folder}, on {CORES} cores, in seconds\n")
    print(
        "| Job | devsim | FFmpeg | PyAV | FFmpeg to WAV "
        "| Times the faster decode | Times the conversion |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for case in CASES:
        for extension in ENCODERS:
            with tempfile.TemporaryDirectory(dir=folder) as work:
                times = time_case(case, extension, Path(work), rounds)
            cells = " | ".join(f"{seconds:.2f}" for seconds in times.values())
            ours, decoding = times["devsim"], min(times["FFmpeg"], times["PyAV"])
            ratios = f"{ours / decoding:.1f} | {ours / times['to WAV']:.1f}"
            print(f"| {extension.upper()}: {case.title} | {cells} | {ratios} |", flush=True)


if __name__ == "__main__":
    main(Path(tempfile.gettempdir()), rounds=3)
