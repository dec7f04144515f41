"""The train and test lists of a folder's ``evaluation_setup``."""

import re
from pathlib import Path
from typing import NamedTuple

from devsim.files.tables import read_table

FOLDS_FOLDER = "evaluation_setup"

_FOLD_FILE = re.compile(r"fold(\d+)_(train|test|evaluate)\.csv", re.IGNORECASE)


class Fold(NamedTuple):
    """The file names on each side of one fold, in their lists' order."""

    train: tuple[str, ...]
    test: tuple[str, ...]


def find_fold_files(root: Path) -> dict[int, dict[str, Path]]:
    """Return each fold's ``train``, ``test`` and ``evaluate`` files, as far as they exist."""
    folder = root / FOLDS_FOLDER if (root / FOLDS_FOLDER).is_dir() else root
    found: dict[int, dict[str, Path]] = {}
    for path in folder.iterdir():
        if match := _FOLD_FILE.fullmatch(path.name):
            found.setdefault(int(match[1]), {})[match[2].lower()] = path
    return dict(sorted(found.items()))


def read_folds(root: Path) -> tuple[dict[int, Fold], dict[str, str]]:
    """Return a folder's folds by number, and the labels that their lists give to files."""
    folds, labels = {}, {}
    for number, files in find_fold_files(root).items():
        names: dict[str, list[str]] = {"train": [], "evaluate": [], "test": []}
        for kind in filter(files.__contains__, names):
            table = read_table(files[kind])
            names[kind] = table.paths()
            pairs = zip(names[kind], table.column("scene_label"), strict=True)
            labels.update({name: label for name, label in pairs if label})
        test = dict.fromkeys(names["evaluate"] + names["test"])
        folds[number] = Fold(tuple(dict.fromkeys(names["train"])), tuple(test))
    return folds, labels
