"""The train and test lists of a folder's ``evaluation_setup``."""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from devsim.files.tables import read_table

FOLDS_FOLDER = "evaluation_setup"

_FOLD_FILE = re.compile(r"fold(\d+)_(train|test|evaluate)\.(?:csv|tsv|txt)", re.IGNORECASE)


class Fold(NamedTuple):
    """The file names on each side of one fold, in their lists' order."""

    train: tuple[str, ...]
    test: tuple[str, ...]


def find_fold_files(root: Path) -> dict[int, dict[str, Path]]:
    """Return each fold's ``train``, ``test`` and ``evaluate`` files, as far as they exist."""
    folder = root / FOLDS_FOLDER if (root / FOLDS_FOLDER).is_dir() else root
    found: dict[int, dict[str, Path]] = {}
    for path in sorted(folder.iterdir()):
        if match := _FOLD_FILE.fullmatch(path.name):
            found.setdefault(int(match[1]), {}).setdefault(match[2].lower(), path)
    return dict(sorted(found.items()))


def read_folds(root: Path, filenames: Sequence[str]) -> tuple[dict[int, Fold], dict[str, str]]:
    """Return a folder's folds by number, and the labels that their lists give to files.

    Names are spelt as in ``filenames`` where they can mean only one of them.
    """
    folds, labels = {}, {}
    for number, files in find_fold_files(root).items():
        names: dict[str, list[str]] = {"train": [], "evaluate": [], "test": []}
        for kind in filter(files.__contains__, names):
            table = read_table(files[kind])
            names[kind] = respelt(table.paths(), filenames)
            pairs = zip(names[kind], table.column("scene_label"), strict=True)
            labels.update({name: label for name, label in pairs if label})
        test = dict.fromkeys(names["evaluate"] + names["test"])
        folds[number] = Fold(tuple(dict.fromkeys(names["train"])), tuple(test))
    return folds, labels


def names_in(folds: Iterable[Fold]) -> list[str]:
    """Return every name on any side, once."""
    return list(dict.fromkeys(name for fold in folds for side in fold for name in side))


def respelt(names: list[str], filenames: Sequence[str]) -> list[str]:
    """Match names whatever their case, extension, ``audio/`` prefix or way of storing accents.

    A test row that missed its clip would put that clip's location into train.
    """
    known = set(filenames)
    if not known or known.issuperset(names):
        return names
    keys = list(map(_loose, filenames))
    uses = Counter(keys)
    only = {key: filename for key, filename in zip(keys, filenames, strict=True) if uses[key] == 1}
    return [name if name in known else only.get(_loose(name), name) for name in names]


def _loose(filename: str) -> str:
    folded = unicodedata.normalize("NFC", filename).casefold()
    return posixpath.splitext(folded.removeprefix("audio/"))[0]
