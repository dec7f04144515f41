"""The names of a dataset's own records. TAU's lists are named in ``devsim.source``."""

import os
from pathlib import Path

RECIPE_FILE = "recipe.json"
PROVENANCE_FILE = "provenance.csv"
DEVICES_FOLDER = "devices"
README_FILE = "README.md"
# Locks, unfinished files, and what lets a rerun skip finished ones. It need not be published.
WORK_FOLDER = ".devsim"
SOURCE_NOTE = f"{WORK_FOLDER}/source"


def key_folder(dataset: Path) -> Path:
    """Return the folder beside a blind set that holds its answers and records."""
    return Path(f"{os.path.abspath(dataset)}-key")


def noted_source(records: Path) -> Path | None:
    """Return where the source was at the last run. The recipe holds no local paths."""
    note = records / SOURCE_NOTE
    return Path(note.read_text(encoding="utf-8")) if note.is_file() else None
