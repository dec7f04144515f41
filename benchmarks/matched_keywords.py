"""What devices matched to half of the field's speakers are worth on the other half.

TRIAL is a Python file whose `Trial(test_files)` trains a keyword network on speech-commands/good:
`accuracy(transform)` gives its score, `devices(devices)` a transform, and the file's
`audiomentations_recipe()` the one to beat. Needs $DEVSIM_TEST_DATA.

Round 0 halves the speakers alternately. Each later one shuffles them, and reseeds the recipe.

    python benchmarks/matched_keywords.py TRIAL [ROUNDS]
"""

import logging
import os
import random
import runpy
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import devsim
from devsim.hashing import shuffled

DATA = Path(os.environ.get("DEVSIM_TEST_DATA", ".")) / "speech-commands"
FILES = sorted(DATA.glob("field/*/*.flac"))
SPEAKER = r"([^/_]+)_[^/]*$"


def speaker_of(file):
    return file.name.partition("_")[0]


def matched_accuracy(trial_path, speakers):
    """Return the accuracy on the other speakers, and the number of their clips."""
    logging.disable(logging.WARNING)
    heard = [file for file in FILES if speaker_of(file) in speakers]
    with tempfile.TemporaryDirectory() as folder:
        for file in heard:
            link = Path(folder, "field", file.parent.name, file.name)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.resolve())
        options = {"out": Path(folder, "out"), "per_location": True, "location_pattern": SPEAKER}
        match = devsim.match_devices(DATA / "good", Path(folder, "field"), jobs=1, **options)
    unheard = sorted(set(FILES) - set(heard))
    trial = runpy.run_path(trial_path)["Trial"](unheard)
    return trial.accuracy(trial.devices(match.devices)), len(unheard)


def recipe_accuracy(trial_path, seed):
    tool = runpy.run_path(trial_path)
    trial, recipe = tool["Trial"](), tool["audiomentations_recipe"]()
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002, since audiomentations draws from the global generator
    return trial.accuracy(recipe)


def main(trial_path, rounds="10"):
    speakers, rows = sorted({*map(speaker_of, FILES)}), []
    # A new process for each score, so that no draw depends on what ran before it.
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        for number in range(int(rounds)):
            order = shuffled(speakers, f"round {number}") if number else speakers
            halves = [pool.submit(matched_accuracy, trial_path, order[n::2]) for n in (0, 1)]
            rows.append((halves, pool.submit(recipe_accuracy, trial_path, number)))
        print("round  halves      matched  audiomentations")
        means = []
        for number, (halves, recipe) in enumerate(rows):
            (first, second), clips = zip(*(half.result() for half in halves), strict=True)
            means.append((np.average([first, second], weights=clips), recipe.result()))
            print(f"{number:<5}  {first:.1f}  {second:.1f} ", *map("{:<8.2f}".format, means[-1]))
    print("mean" + 14 * " ", *map("{:<8.2f}".format, np.mean(means, axis=0)))


if __name__ == "__main__":
    main(*sys.argv[1:])
