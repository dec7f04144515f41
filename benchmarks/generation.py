"""``devsim generate`` beside SoX, pedalboard and a plain copy: whole commands, on every core.

All get the same clips, responses and compressor settings, and write 24-bit files. They take
turns, and each gets its median round. Only devsim also writes lists, provenance and checksums.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
from corpora import DEVSIM, run, write_clips

import devsim
from devsim.signal.response import ImpulseResponse

RATE = 44_100
CORES = joblib.cpu_count()


class Case(NamedTuple):
    title: str
    clips: int
    devices: int = 1
    seconds: float = 10
    taps: int | None = 2048  # None is the built-in bank, with all its angles
    edition: str = "2020"
    audio_format: str = "wav"


CASES = {
    "one": Case("1 device, 2,400 clips of 10 s", 2400),
    "eleven": Case("11 devices, 220 clips of 10 s", 220, devices=11),
    "stereo": Case("48 kHz stereo, 600 clips", 600, edition="2019"),
    "short": Case("1 s clips, 12,000 of them", 12_000, seconds=1),
    "long-response": Case("0.5 s response, 600 clips", 600, taps=RATE // 2),
    "flac": Case("FLAC output, 600 clips", 600, audio_format="flac"),
    "bank": Case("Built-in S1 to S11, 110 clips", 110, devices=11, taps=None),
    "hour": Case("One recording of 1 h", 1, seconds=3600),
}


def devices_for(case: Case, folder: Path) -> list[Path]:
    """Write the case's devices: built-in ones, with one angle at exactly ``taps`` taps."""
    rng = np.random.default_rng(0)
    devices = devsim.load_devices(f"S1-S{case.devices}")
    if case.taps:
        for index, device in enumerate(devices):
            front = device.responses[0]
            taps = rng.normal(0, 1e-4, case.taps) * np.geomspace(1, 0.01, case.taps)
            taps[: len(front.impulse.taps)] += front.impulse.taps[: case.taps]
            response = replace(front, impulse=ImpulseResponse(taps, RATE))
            devices[index] = replace(device, responses=(response,))
    return [devsim.save_device(device, folder) for device in devices]


def sox_lines(case: Case, sources: Sequence[Path], folders: Sequence[Path], out: Path) -> list[str]:
    lines = []
    front_end = f"channels 1 rate {RATE}" if case.edition == "2019" else ""
    for folder in folders:
        device = devsim.load_device(folder)
        taps, c = folder.with_suffix(".txt"), device.compressor
        np.savetxt(taps, device.responses[0].impulse.taps)
        top = c.threshold_db * (1 - 1 / c.ratio)
        curve = f"{c.knee_db}:-90,-90,{c.threshold_db},{c.threshold_db},0,{top}"
        compand = f"compand {c.attack_ms / 1000},{c.release_ms / 1000} {curve} {c.makeup_db}"
        lines += [
            f"-D -V1 {source} -b 24 {out}/{source.stem}-{device.name}.{case.audio_format} "
            f"{front_end} fir {taps} {compand}"
            for source in sources
        ]
    return lines


def pedalboard_job(case: Case, sources: Sequence[Path], folders: Sequence[Path], out: Path) -> str:
    devices = {}
    for folder in folders:
        device = devsim.load_device(folder)
        c = device.compressor
        settings = [c.threshold_db, c.ratio, c.attack_ms, c.release_ms]
        devices[device.name] = [str(folder / device.responses[0].file), settings]
    job = {"sources": list(map(str, sources)), "devices": devices, "out": str(out)}
    return json.dumps(job | {"format": case.audio_format, "cores": CORES})


def time_case(case: Case, work: Path, rounds: int) -> dict[str, float]:
    """Return each tool's median seconds."""
    sources = [work / f"source/clip{number}.wav" for number in range(case.clips)]
    write_clips(sources, case.seconds, case.edition)
    folders, out = devices_for(case, work / "devices"), work / "out"
    (work / "job.json").write_text(pedalboard_job(case, sources, folders, out))
    (work / "sox").write_text("\n".join(sox_lines(case, sources, folders, out)) + "\n")
    share = -(-case.clips // CORES)
    copies = [
        f"-t {out}/{folder.name} " + " ".join(map(str, sources[start : start + min(share, 500)]))
        for folder in folders
        for start in range(0, case.clips, min(share, 500))
    ]
    (work / "copy").write_text("\n".join(copies) + "\n")
    asked = work / "devices" if case.taps else f"S1-S{case.devices}"
    generate = ["generate", "--device", asked, "--source", work / "source", "--out", out]
    each_line = ["xargs", "-P", CORES, "-L", 1]
    tools = {
        "devsim": lambda: run([*DEVSIM, *generate, "--format", case.audio_format]),
        "SoX": lambda: run([*each_line, "sox"], work / "sox"),
        "pedalboard": lambda: run(
            [sys.executable, Path(__file__).with_name("pedalboard_job.py"), work / "job.json"]
        ),
        "copy": lambda: run([*each_line, "cp", "--reflink=never"], work / "copy"),
    }
    times = {name: [] for name in tools}
    for _ in range(rounds):
        for name, tool in tools.items():
            for folder in [out, *(out / f.name for f in folders if name == "copy")]:
                folder.mkdir()
            subprocess.run("sync", check=True)
            times[name].append(tool().seconds)
            made = [p for p in out.rglob("clip*") if p.stat().st_size > RATE * case.seconds / 2]
            if len(made) != case.clips * case.devices:
                sys.exit(f"{name} wrote {len(made)} whole files for {case.title}.")
            shutil.rmtree(out)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def main(folder: Path, names: Sequence[str], rounds: int) -> None:
    print(f"\nGeneration in {folder}, on {CORES} cores, in seconds\n")
    print("| Job | devsim | SoX | pedalboard | Copy | Against the faster peer |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=folder) as work:
        time_case(Case("warming up", 2), Path(work), 1)
    for name in names:
        with tempfile.TemporaryDirectory(dir=folder) as work:
            times = time_case(CASES[name], Path(work), rounds)
        ratio = min(times["SoX"], times["pedalboard"]) / times["devsim"]
        cells = " | ".join(f"{seconds:.2f}" for seconds in times.values())
        print(f"| {CASES[name].title} | {cells} | {ratio:.1f}x |", flush=True)
