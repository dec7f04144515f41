"""Print every ratio of docs/performance.md: devsim's speed beside its peers', in one run.

Run: pip install -r benchmarks/requirements.txt; python benchmarks/run.py
It needs SoX, FFmpeg, GNU time, DEVSIM_TEST_DATA, an idle machine, and 8 GB free in both folders.
"""

import argparse
import tempfile
from pathlib import Path

import apply
import decoding
import generation
import on_the_fly

PARTS = (*generation.CASES, "disk", "apply", "decoding", "on-the-fly")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tmpfs", type=Path, default="/dev/shm")
    parser.add_argument("--disk", type=Path, default=tempfile.gettempdir())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    parts, rounds = arguments.only, arguments.rounds
    if jobs := [part for part in parts if part in generation.CASES]:
        generation.main(arguments.tmpfs, jobs, rounds)
    if "disk" in parts:
        generation.main(arguments.disk, ["one", "eleven"], rounds)
    if "apply" in parts:
        apply.main(arguments.tmpfs, rounds)
    if "decoding" in parts:
        decoding.main(arguments.tmpfs, rounds)
    if "on-the-fly" in parts:
        on_the_fly.main(rounds)
