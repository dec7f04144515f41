"""Time and peak memory of whole commands, from one clip to ten times the development set.

Run: python benchmarks/scale.py [small] [full] [tenfold] [hour] [speech]
It needs GNU time and DEVSIM_TEST_DATA. ``full`` needs 55 GB of disk, and deletes what it makes.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import soundfile
from corpora import DEVSIM, excerpts, real_speech, run, write_clips

import devsim
from devsim.files.tables import format_table
from devsim.source.listing import META_COLUMNS, read_listing


def report(title: str, *arguments: object, files: int = 0) -> None:
    cost = run([*DEVSIM, *arguments])
    per_file = f"{1000 * cost.seconds / files:.3f}" if files else ""
    print(f"| {title} | {cost.seconds:.2f} | {per_file} | {cost.peak_mb:.0f} |", flush=True)


def tau_source(folder: Path, seconds: float, parts: int = 1) -> Path:
    """Write ``parts`` clips for each of TAU 2019's 14,400 names."""
    listing = read_listing(Path(os.environ["DEVSIM_TEST_DATA"]) / "tau-metadata/2019")
    clips = [
        clip._replace(filename=clip.filename.replace("-a.", f"-{part}-a.")) if parts > 1 else clip
        for clip in listing.clips
        for part in range(parts)
    ]
    write_clips((folder / clip.filename for clip in clips), seconds)
    (folder / "meta.csv").write_text(format_table(META_COLUMNS, clips))
    return folder


def small(work: Path) -> None:
    write_clips([work / "source/clip.wav"], 10)
    generate = ("generate", "--device", "S7", "--source", work / "source", "--out")
    run([*DEVSIM, *generate, work / "warm"])
    report("`--help`", "--help")
    report("`generate`, one clip", *generate, work / "out")
    report("`verify`, one clip", "verify", work / "out")


def full(work: Path) -> None:
    source, out = tau_source(work / "source", 10), work / "out"
    build = ("build", "dev", "--source", source, "--out")
    report("`build dev --manifests-only`", *build, work / "lists", "--manifests-only")
    report("`build dev`: 23,040 files of 10 s", *build, out, files=23_040)
    report("the same again, with nothing to do", *build, out)
    report("`verify`", "verify", out, files=23_040)
    report("`verify --quick`", "verify", out, "--quick")
    report("`report`", "report", out)
    shutil.rmtree(source)
    report("`export --format lhotse`", "export", out, "--format", "lhotse", "--out", work / "l")
    report("`train --model linear`", "train", out, "--model", "linear", "--out", work / "run")


def tenfold(work: Path) -> None:
    for parts in (1, 10):
        source, out, files = tau_source(work / "source", 0.1, parts), work / "out", 23_040 * parts
        title = f"`build dev`: {files:,} files of 0.1 s"
        report(title, "build", "dev", "--source", source, "--out", out, files=files)
        report("`verify` of those", "verify", out, files=files)
        for folder in (source, out):
            shutil.rmtree(folder)


def hour(work: Path) -> None:
    write_clips([work / "source/hour.wav"], 3600, "2019")
    arguments = ("--device", "S1-S11", "--source", work / "source", "--out", work / "out")
    report("`generate`, 1 h of 48 kHz stereo, 11 devices", "generate", *arguments)


def loudness(samples, sample_rate: int) -> str:
    """A model for ``stress`` that costs nothing."""
    return "loud" if samples.std() > 0.05 else "quiet"


def speech(work: Path) -> None:
    """The commands for real devices, on a few clips of 3 s and on an hour from 100 recorders."""
    rate, recorders = 16_000, devsim.load_devices("consumer")[:100]
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    for count in (12, 1200):
        good, field, out = (work / f"{name}{count}" for name in ("good", "field", "out"))
        clips = excerpts(real_speech(rate), [3 * rate] * 2 * count)
        for number in range(count):
            recorder = recorders[number // 12]
            heard = recorder.record(clips[count + number], rate).clip(-1, 1)
            for path, samples in (
                (good / f"{number}.wav", clips[number]),
                (field / f"{recorder.name}-{number}.wav", heard),
            ):
                path.parent.mkdir(exist_ok=True)
                soundfile.write(path, samples, rate, "PCM_16")
        of = f"{count:,} clips of 3 s"
        report(f"`apply`, `video_call`, {of}", "apply", "--device", "video_call", good, out / "a")
        match = ("devices", "match", "--source", good, "--target", field, "--out", out / "m")
        by_recorder = ("--per-location", "--location-pattern", "(.*)-")
        report(f"`devices match --per-location`, {of}", *match, *by_recorder)
        stress = ("stress", "--source", good, "--model", "scale:loudness", "--max-clips", 300)
        report(f"`stress`, ten presets, {min(count, 300)} of them", *stress, "--out", out / "s")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (small, full, tenfold, hour, speech)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(jobs))
    parser.add_argument("--folder", type=Path, default=tempfile.gettempdir())
    options = parser.parse_args()
    print("| Command | Seconds | ms per file | Peak MB |\n|---|--:|--:|--:|")
    for name in options.jobs:
        with tempfile.TemporaryDirectory(dir=options.folder) as work:
            os.environ["DEVSIM_CACHE"] = f"{work}/cache"
            jobs[name](Path(work))
