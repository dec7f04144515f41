"""What a folder of audio lists: a source, one of our datasets, or an official one."""

import logging
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from devsim.errors import DevsimError, some
from devsim.files.audio_search import find_audio
from devsim.files.tables import read_table
from devsim.source.folds import FOLDS_FOLDER, Fold, read_folds
from devsim.source.names import TAU_SCENES, parse_name, segment_of

AUDIO_FOLDER = "audio"
META_FILE = "meta.csv"
META_COLUMNS = ("filename", "scene_label", "identifier", "source_label")
UNLABELLED = "unlabelled"

log = logging.getLogger(__name__)


class Clip(NamedTuple):
    """One listed file, with the columns of ``meta.csv``."""

    filename: str
    label: str
    location: str
    device: str

    @property
    def segment(self) -> str:
        """The name that this clip shares with its twins on other devices."""
        return segment_of(self.filename, self.device)


@dataclass(frozen=True)
class Listing:
    """A folder's clips, on all devices, and its folds. No audio has been opened.

    ``unlocated`` holds the files that were given no location, and so are each their own.
    """

    root: Path
    clips: tuple[Clip, ...]
    folds: dict[int, Fold]
    unlocated: frozenset[str] = frozenset()

    def path(self, filename: str) -> Path:
        """Return where a listed file is, or should be."""
        return Path(self.stat(filename)[0])

    def stat(self, filename: str) -> tuple[str, os.stat_result | None]:
        """Return a listed file's path, and its status if it exists."""
        # macOS stores accents decomposed, and most tables hold them composed.
        forms = [] if filename.isascii() else ["NFC", "NFD"]
        for folder in ("", AUDIO_FOLDER):
            for name in [filename, *(unicodedata.normalize(f, filename) for f in forms)]:  # type: ignore[arg-type]
                path = os.path.join(self.root, folder, name)
                try:
                    return path, os.stat(path)
                except (FileNotFoundError, NotADirectoryError, ValueError):
                    continue
        return os.path.join(self.root, filename), None


def read_listing(path: str | Path) -> Listing:
    """List a table, or a folder by its ``meta.csv``, else by its folds and audio files."""
    root, table = _root_and_table(Path(path).expanduser())
    folds, fold_labels = read_folds(root)
    fold_names = list(dict.fromkeys(n for fold in folds.values() for n in fold.train + fold.test))
    if table:
        rows, known = _table_rows(table), f"{table}"
    else:
        found = find_audio(root)
        rows = [Clip(name, fold_labels.get(name, ""), "", "") for name in found or fold_names]
        known = f"the audio in {root}"
    if not rows:
        raise DevsimError(
            f"{table} lists no files." if table else
            f"{root} holds no audio (WAV, FLAC, Ogg or MP3) and no {META_FILE}. Check the path."
        )  # fmt: skip
    if fold_names and {row.filename for row in rows}.isdisjoint(fold_names):
        raise DevsimError(
            f"No name in the folds of {root} matches {known}. The folds have "
            f"{some(fold_names, 2)}; the clips are {some((row.filename for row in rows), 2)}. "
            "Use lists and audio of one edition."
        )
    clips = _completed(rows, fold_labels)
    unlocated = frozenset(clip.filename for clip in clips if not clip.location)
    located = (
        clip if clip.location else clip._replace(location=clip.filename.rpartition(".")[0])
        for clip in clips
    )
    return Listing(root, tuple(located), folds, unlocated)


def _root_and_table(path: Path) -> tuple[Path, Path | None]:
    if path.is_file():
        if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
            raise DevsimError(f"{path} is a file. Give its folder, or a .csv table that lists it.")
        return path.parent, path
    if not path.is_dir():
        raise DevsimError(f"{path} does not exist. Check the path.")
    if table := _meta_file(path):
        return path, table
    parent = Path(os.path.abspath(path)).parent
    if Path(os.path.abspath(path)).name == AUDIO_FOLDER and (
        _meta_file(parent) or (parent / FOLDS_FOLDER).is_dir()
    ):
        return parent, _meta_file(parent)
    if others := [p.name for p in path.glob("*.[ct]sv") if not p.name.startswith(("fold", "."))]:
        log.warning(
            "%s has no %s, so %s is not read. To use a table, give its own path.",
            *(path, META_FILE, some(sorted(others))),
        )
    return path, None


def _meta_file(folder: Path) -> Path | None:
    return next((p for p in sorted(folder.glob("[mM]*")) if p.name.lower() == META_FILE), None)


def _table_rows(path: Path) -> list[Clip]:
    table = read_table(path)
    devices = [device.lower() for device in table.column("source_label")]
    columns = (table.paths(), table.column("scene_label"), table.column("identifier"), devices)
    rows: dict[str, Clip] = {}
    for line, clip in zip(table.lines, map(Clip, *columns), strict=True):
        if rows.setdefault(clip.filename, clip) != clip:
            raise DevsimError(
                f"{path}, line {line}: {clip.filename} is listed again, with other values. "
                "Keep one row."
            )
    return list(rows.values())


def _completed(rows: Sequence[Clip], fold_labels: dict[str, str]) -> list[Clip]:
    """Fill empty cells from TAU names, the folds' lists and subfolders."""
    if all(map(all, rows)):
        return list(rows)
    names = [parse_name(row.filename) for row in rows]
    # Among other names, one such as "take-two-1-2-final" looks like TAU's only by chance.
    all_tau = all(names)
    clips = []
    for row, name in zip(rows, names, strict=True):
        label = row.label or fold_labels.get(row.filename, "")
        if name and (all_tau or name.scene.lower() in TAU_SCENES):
            defaults = name._asdict()
        else:
            defaults = {"scene": _subfolder(row.filename), "location": "", "device": "a"}
        location, device = row.location or defaults["location"], row.device or defaults["device"]
        clips.append(Clip(row.filename, label or defaults["scene"], location, device))
    return clips


def _subfolder(filename: str) -> str:
    folder, separator, _ = filename.removeprefix(f"{AUDIO_FOLDER}/").partition("/")
    return folder if separator and folder not in ("", "..") else UNLABELLED
