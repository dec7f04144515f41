"""``devsim apply --device voice_note`` beside FFmpeg on 16 kHz speech: whole commands, every core.

FFmpeg gets the like of each stage: filters, noise, a suppressor, gain control, a limiter, and Opus
at the same bit rate and complexity, which a second FFmpeg decodes to 16-bit WAV. It is started for
each file, as users run it, and again with many files to a process, which spares most of its
start-up. The tools take turns, and each gets its median round.

Run: python benchmarks/apply.py
"""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import soundfile
from corpora import DEVSIM, FFMPEG, excerpts, in_shells, quoted, real_speech, seconds_to_write

RATE = 16_000
CORES = joblib.cpu_count()
FILES_PER_PROCESS = 16  # with many more, FFmpeg slows down

GRAPH = (
    f"anoisesrc=r={RATE}:a=0.001:c=pink:n=4096[noise];"
    "[{input}:a]highpass=120,equalizer=5000:t=q:w=2:g=4,lowpass=7800[sound];"
    "[sound][noise]amix=duration=first:normalize=0,afftdn=nr=12,dynaudnorm,alimiter[out{input}]"
)
OPUS = "-c:a libopus -b:a 16k -compression_level 0 -f ogg"
WAV = f"-ar {RATE} -c:a pcm_s16le"


class Case(NamedTuple):
    """FFmpeg's time grows in step with the files, so it gets a sample, and is scaled up.

    The sample is ``singly`` files for each core when it is started for each, else ``together``.
    """

    title: str
    files: int
    seconds: tuple[float, float]
    singly: int
    together: int


CASES = (
    Case("1,000 utterances of 2 to 6 s", 1000, (2, 6), singly=10, together=32),
    Case("2,000 clips of 1 s", 2000, (1, 1), singly=10, together=32),
    Case("One recording of 5 min for each core", CORES, (300, 300), singly=1, together=1),
)


def pipeline(source: Path, out: Path) -> str:
    """Return the shell line for one file."""
    return (
        f"{FFMPEG} -i {quoted(source)} {graph(0)} -map '[out0]' {OPUS} - | "
        f"{FFMPEG} -f ogg -i - {WAV} {quoted(out / source.name)}"
    )


def batch(sources: Sequence[Path], out: Path) -> str:
    """Return the shell line for many files. One FFmpeg encodes them all, and another decodes."""
    encode, decode, coded = [FFMPEG], [FFMPEG], []
    for n, source in enumerate(sources):
        coded.append(quoted(out / f"{source.stem}.ogg"))
        encode.append(f"-i {quoted(source)} {graph(n)} -map '[out{n}]' {OPUS} {coded[n]}")
        decode.append(f"-f ogg -i {coded[n]} -map {n} {WAV} {quoted(out / source.name)}")
    return " && ".join(map(" ".join, [encode, decode, ["rm", *coded]]))


def graph(number: int) -> str:
    return f"-filter_complex_threads 1 -filter_complex '{GRAPH.format(input=number)}'"


def time_case(case: Case, speech: np.ndarray, work: Path, rounds: int) -> list[float]:
    """Return the median seconds of devsim, of FFmpeg for each file, and of FFmpeg in batches."""
    source, out = work / "source", work / "out"
    source.mkdir()
    lengths = np.random.default_rng(0).uniform(*case.seconds, case.files)
    seconds = {source / f"clip{n}.wav": length for n, length in enumerate(lengths)}
    for path, clip in zip(seconds, excerpts(speech, (lengths * RATE).astype(int)), strict=True):
        soundfile.write(path, clip, RATE, "PCM_16")

    def ffmpeg(lines: list[str], files: list[Path]) -> float:
        audio = sum(seconds[file] for file in files)
        taken = seconds_to_write(in_shells(lines, work), out, audio)
        return taken * lengths.sum() / audio

    singly, together = list(seconds)[: CORES * case.singly], list(seconds)[: CORES * case.together]
    size = min(case.together, FILES_PER_PROCESS)
    batches = [batch(together[n : n + size], out) for n in range(0, len(together), size)]
    command = [*DEVSIM, "apply", "--device", "voice_note", source, out]
    times = [
        (
            seconds_to_write(command, out, lengths.sum()),
            ffmpeg([pipeline(file, out) for file in singly], singly),
            ffmpeg(batches, together),
        )
        for _ in range(rounds)
    ]
    return [statistics.median(tool) for tool in zip(*times, strict=True)]


def main(folder: Path, rounds: int) -> None:
    print(f"\n`apply` with `voice_note` in {folder}, on {CORES} cores, in seconds\n")
    print("| Job | devsim | FFmpeg for each file | FFmpeg in batches |")
    print("|---|--:|--:|--:|")
    speech = real_speech(RATE)
    for case in CASES:
        with tempfile.TemporaryDirectory(dir=folder) as work:
            ours, *peers = time_case(case, speech, Path(work), rounds)
        cells = " | ".join(f"{peer:.1f} ({peer / ours:.1f}x)" for peer in peers)
        print(f"| {case.title} | {ours:.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    main(Path(tempfile.gettempdir()), rounds=3)
