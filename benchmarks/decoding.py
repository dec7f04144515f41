"""devsim on MP3 and M4A sources, beside decoding alone: whole commands, on every core.

Decoding alone keeps nothing. It is the faster of FFmpeg, with one process for each core's share of
the files, and PyAV in a pool of processes. devsim also puts the audio through a device, and writes
it as mono 24-bit WAV with lists and checksums, so a plain conversion to such files is timed too.
The tools take turns, and each gets its median round.

Run: python benchmarks/decoding.py
"""

import shlex
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
from corpora import DEVSIM, FFMPEG, in_shells, quoted, run, seconds_to_write, write_clips

CORES = joblib.cpu_count()
DISTINCT_CLIPS, CLIP_SECONDS = 8, 10
ENCODERS = {"mp3": "-c:a libmp3lame", "m4a": "-c:a aac"}


class Case(NamedTuple):
    """Each file holds a clip ``repeats`` times. ``command`` is devsim's, with its two folders."""

    title: str
    files: int
    repeats: int
    edition: str
    kbps: int
    command: str


CLIPS = Case("600 mono clips of 10 s", 600, 1, "2020", 96, "generate --source {} --out {}")
RECORDINGS = Case(
    "20 min of stereo for each core, cut into 10 s",
    CORES,
    120,
    "2019",
    128,
    "generate --rate 48000 --segment-seconds 10 --source {} --out {}",
)
CASES = (
    ("mp3", CLIPS),
    ("m4a", CLIPS._replace(command="apply --format wav {} {}")),
    ("mp3", RECORDINGS),
    ("m4a", RECORDINGS),
)


def write_sources(case: Case, extension: str, work: Path) -> list[Path]:
    """Encoding is slow, so a few clips are encoded, and their packets are repeated."""
    clips = [work / f"{n}.wav" for n in range(min(case.files, DISTINCT_CLIPS))]
    write_clips(clips, CLIP_SECONDS, case.edition)
    coded = [clip.with_suffix(f".{extension}") for clip in clips]
    encoder = f"{ENCODERS[extension]} -b:a {case.kbps}k"
    pairs = zip(clips, coded, strict=True)
    run(in_shells([f"{FFMPEG} -i {quoted(a)} {encoder} {quoted(b)}" for a, b in pairs], work))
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


def ffmpeg_lines(sources: Sequence[Path], work: Path) -> list[str]:
    """Return a shell line for each core, which decodes its share of the sources as one stream."""
    lines = []
    for core in range(CORES):
        share = work / f"share{core}.txt"
        share.write_text("".join(f"file source/{path.name}\n" for path in sources[core::CORES]))
        lines.append(f"{FFMPEG} -xerror -f concat -i {quoted(share)} -f null -")
    return lines


def time_case(case: Case, extension: str, work: Path, rounds: int) -> dict[str, float]:
    """Return each tool's median seconds."""
    lines = ffmpeg_lines(write_sources(case, extension, work), work)
    source, out, audio = work / "source", work / "out", case.files * case.repeats * CLIP_SECONDS
    ours = shlex.split(case.command.format(quoted(source), quoted(out)))
    pyav = [sys.executable, Path(__file__).with_name("pyav_job.py"), source, CORES, audio]
    tools = {
        "devsim": lambda: seconds_to_write([*DEVSIM, *ours, "--device", "S1"], out, audio),
        "FFmpeg": lambda: run(in_shells(lines, work)).seconds,
        "PyAV": lambda: run(pyav).seconds,
        "to WAV": lambda: seconds_to_write([*pyav, out], out, audio),
    }
    times = [{name: tool() for name, tool in tools.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in times) for name in tools}


def main(folder: Path, rounds: int) -> None:
    print(f"\nLossy sources in {folder}, on {CORES} cores, in seconds\n")
    print(
        "| Job | devsim | FFmpeg | PyAV | PyAV to WAV "
        "| Times the faster decode | Times the conversion |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for extension, case in CASES:
        with tempfile.TemporaryDirectory(dir=folder) as work:
            times = time_case(case, extension, Path(work), rounds)
        job = f"`{case.command.split()[0]}`, {extension.upper()}, {case.title}"
        cells = " | ".join(f"{seconds:.2f}" for seconds in times.values())
        ours, decoding = times["devsim"], min(times["FFmpeg"], times["PyAV"])
        ratios = f"{ours / decoding:.1f} | {ours / times['to WAV']:.1f}"
        print(f"| {job} | {cells} | {ratios} |", flush=True)


if __name__ == "__main__":
    main(Path(tempfile.gettempdir()), rounds=3)
