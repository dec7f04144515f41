"""Print devsim's speed against its peers: generating files, and on the fly.

Run: pip install -r benchmarks/requirements.txt; python benchmarks/run.py
It needs SoX, GNU time, DEVSIM_TEST_DATA, and 8 GB free in each of the two folders.
"""

import argparse
import tempfile
from pathlib import Path

import generation
import on_the_fly

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tmpfs", type=Path, default="/dev/shm")
    parser.add_argument("--disk", type=Path, default=tempfile.gettempdir())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=generation.CASES, help="these jobs, on tmpfs")
    arguments = parser.parse_args()
    generation.main(arguments.tmpfs, arguments.only or list(generation.CASES), arguments.rounds)
    if not arguments.only:
        generation.main(arguments.disk, ["one", "eleven"], arguments.rounds)
        print()
        on_the_fly.main()
