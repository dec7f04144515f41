"""What a folder or table lists: its clips, and the train and test lists of its folds."""

import fnmatch
import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from devsim.errors import DevsimError, abbreviate
from devsim.files.audio_reader import find_audio
from devsim.files.tables import read_table
from devsim.source import published
from devsim.source.annotations import Annotations, read_annotations
from devsim.source.entries import Entries, Entry, read_entries
from devsim.source.layout import (
    FOLDER,
    LAYOUT_FILE,
    TABLE,
    Corpus,
    Layout,
    built_in_layouts,
    find_corpus,
    parse_columns,
    read_layout,
)
from devsim.source.lineage import Lineage, made_up_location, read_lineage, shown_made_up
from devsim.source.manifests import is_manifest
from devsim.source.names import TAU_SCENES, parse_name, respelt, segment_of, unicode_forms

FOLDS_FOLDER = "evaluation_setup"
AUDIO_FOLDER = "audio"
META_FILE = "meta.csv"
META_COLUMNS = ("filename", "scene_label", "identifier", "source_label")
UNLABELLED = "unlabelled"

_FOLD_FILE = re.compile(
    r"fold(\d+)_(train|test|evaluate|validation)\.(?:csv|tsv|txt)", re.IGNORECASE
)

_MOST_MISSING_NAMED_WHEN_ALL_ARE = 100

log = logging.getLogger(__name__)


class Fold(NamedTuple):
    """The file names in each split of one fold, in their lists' order."""

    train: tuple[str, ...]
    test: tuple[str, ...]
    validation: tuple[str, ...] = ()

    def mapped(self, change: Callable[[Sequence[str]], Iterable[str]]) -> "Fold":
        """Return the fold with each split's names passed through ``change``."""
        return Fold(*(tuple(change(names)) for names in self))


def find_fold_files(root: Path) -> dict[int, dict[str, Path]]:
    """Return each fold's ``train``, ``test``, ``evaluate`` and ``validation`` files."""
    folder = root / FOLDS_FOLDER if (root / FOLDS_FOLDER).is_dir() else root
    found: dict[int, dict[str, Path]] = {}
    for name in sorted(os.listdir(folder)):
        if match := _FOLD_FILE.fullmatch(name):
            found.setdefault(int(match[1]), {}).setdefault(match[2].lower(), folder / name)
    return dict(sorted(found.items()))


def read_folds(root: Path, filenames: Sequence[str]) -> tuple[dict[int, Fold], dict[str, str]]:
    """Return a folder's folds by number, and the labels that their lists give to files.

    Names are spelt as in ``filenames`` where they can mean only one of them.
    """
    folds, labels = {}, {}
    for number, files in find_fold_files(root).items():
        names: dict[str, list[str]] = {"train": [], "evaluate": [], "test": [], "validation": []}
        for kind in filter(files.__contains__, names):
            table = read_table(files[kind])
            names[kind] = respelt(table.paths(), filenames)
            pairs = zip(names[kind], table.column("scene_label"), strict=True)
            labels.update({name: label for name, label in pairs if label})
        test = dict.fromkeys(names["evaluate"] + names["test"])
        train, validation = (dict.fromkeys(names[kind]) for kind in ("train", "validation"))
        folds[number] = Fold(tuple(train), tuple(test), tuple(validation))
    return folds, labels


def names_in(folds: Iterable[Fold]) -> list[str]:
    """Return every name in any split, once."""
    return list(dict.fromkeys(name for fold in folds for split in fold for name in split))


class Clip(NamedTuple):
    """One listed file, with the columns of ``meta.csv``."""

    filename: str
    label: str
    location: str
    device: str

    @property
    def segment(self) -> str:
        """The name that this clip shares with its parallel clips on other devices."""
        return segment_of(self.filename, self.device)

    @property
    def meta_row(self) -> tuple[str, str, str, str]:
        """The cells under ``META_COLUMNS``."""
        return self.filename, self.label, self.location, self.device


@dataclass(frozen=True)
class Reading:
    """How a listing was read. ``origins`` says, by role, where the cells came from.

    ``excluded`` counts the clips that each pattern left out. A ``named`` layout is a known
    corpus's. A ``whole_folder`` was given, but only its tables were read. Annotations are
    ``restated`` if a dataset handed them down. The lists of ``stated_folds`` hold for each clip,
    where TAU's and a tree's hold for its whole location.
    """

    layout: str = ""
    origins: dict[str, str] = field(default_factory=dict)
    excluded: dict[str, int] = field(default_factory=dict)
    named: bool = False
    whole_folder: bool = False
    audio_elsewhere: bool = False
    restated: bool = False
    stated_folds: bool = False


@dataclass(frozen=True)
class Listing:
    """A folder's clips, on all devices, and its folds. No audio has been opened.

    ``unlocated`` holds the files whose location is not known, and so is made up. Only a dataset
    that devsim wrote has a ``lineage``.
    """

    root: Path
    clips: tuple[Clip, ...]
    folds: dict[int, Fold]
    unlocated: frozenset[str] = frozenset()
    lineage: dict[str, Lineage] = field(default_factory=dict)
    annotations: Annotations = field(default_factory=Annotations)
    reading: Reading = field(default_factory=Reading)

    def transcript(self, filename: str) -> str | None:
        """Return what is said in a listed file, or None if it has no transcript."""
        return self.annotations.transcript(filename)

    def path(self, filename: str) -> Path:
        """Return where a listed file is, or should be."""
        return Path(self.stat(filename)[0])

    def stat(self, filename: str) -> tuple[str, os.stat_result | None]:
        """Return a listed file's path, and its status if it exists."""
        for folder in ("", AUDIO_FOLDER):
            for name in unicode_forms(filename):
                path = os.path.join(self.root, folder, name)
                try:
                    return path, os.stat(path)
                except (FileNotFoundError, NotADirectoryError, ValueError):
                    if os.path.islink(path):  # broken, and named as a damaged file is
                        return path, os.lstat(path)
        return os.path.join(self.root, filename), None

    def find_files(self, filenames: Iterable[str]) -> dict[str, tuple[str, os.stat_result]]:
        """Return each listed file's path and status, or name all that are missing."""
        looked = {name: self.stat(name) for name in dict.fromkeys(filenames)}
        found = {
            name: (os.path.abspath(path), status)
            for name, (path, status) in looked.items()
            if status
        }
        missing = [name for name in looked if name not in found]
        if not found and len(missing) > _MOST_MISSING_NAMED_WHEN_ALL_ARE:
            raise DevsimError(
                f"All {len(missing):,} listed files are missing from {self.root}: "
                f"{abbreviate(missing, 3)}. Put the audio there, or name its folder with "
                "`audio_root=`. Only `build --manifests-only` and `verify --quick` work without it."
            )
        if missing:
            other = "leave them out with `exclude=`" if found else "give their `audio_root=`"
            raise DevsimError(
                f"{len(missing):,} listed file(s) are missing from {self.root}. "
                f"Restore them, take them off the list, or {other}:\n  " + "\n  ".join(missing)
            )
        return found


def read_listing(
    path: str | Path,
    *,
    columns: Mapping[str, str] | Iterable[str] = (),
    audio_root: str | Path | None = None,
    exclude: Iterable[str] = (),
    layout: str | Path | None = None,
) -> Listing:
    """List a table, or a folder by its tables, else by its folds and audio files.

    The options are those of ``open_source``.
    """
    path, roles = Path(path).expanduser(), parse_columns(columns)
    corpus, entries = _entries_at(path, layout, roles, audio_root)
    named = corpus.layout not in (TABLE, FOLDER)
    # A known corpus's tables say all: its folders are no labels, and it has no lists of TAU's.
    is_tabled = bool(corpus.tables) and named
    is_dataset = bool(corpus.tables) and not named
    folds, fold_labels = ({}, {}) if is_tabled else _fold_files(corpus, entries)
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    left_out, excluded = _excluded(list(entries.clips), [*corpus.layout.exclude, *patterns])
    if unused := [pattern for pattern in patterns if pattern not in excluded]:
        log.warning(f"`exclude=` {abbreviate(unused)} matches no clip of {path}.")
    entries.clips = {name: e for name, e in entries.clips.items() if name not in left_out}
    if not entries.clips:
        empty = f"{corpus.root} holds no audio files, and no {META_FILE}. Check the path."
        empty = f"{corpus.tables[0]} lists no files." if corpus.tables else empty
        raise DevsimError(f"`exclude=` leaves no clip of {path}." if left_out else empty)

    _add_cells_of_pattern(entries, corpus.layout)
    tree, folder_labels = published.of_folders({n: _subfolders(n) for n in entries.clips})
    stated = {} if folds else _stated_lists(corpus, entries, roles, left_out)
    if not (folds or stated):
        entries.origins.pop("split", None)
        if tree and "" not in (roles.get("split"), roles.get("fold")):
            entries.origins["split"] = "the folders' names"
            folds = {number: Fold(**lists) for number, lists in tree.items()}
    folds |= {number: Fold(**lists) for number, lists in stated.items()}
    folds = {
        k: f.mapped(lambda old: (n for n in old if n not in left_out)) for k, f in folds.items()
    }

    clips = _completed(entries, fold_labels, {} if is_tabled else folder_labels)
    lineage = read_lineage(corpus.root) if is_dataset else {}
    if is_dataset and not lineage:
        entries.made_up |= shown_made_up(clip.meta_row for clip in clips)
    unlocated = frozenset(
        clip.filename
        for clip in clips
        if clip.location in entries.made_up
        or clip.location in ("", lineage.get(clip.filename, Lineage()).made_up_location)
    )
    located = (
        clip if clip.location else clip._replace(location=made_up_location(clip.filename))
        for clip in clips
    )
    restated = is_dataset and not entries.annotations.columns
    annotations = read_annotations(corpus.root) if restated else entries.annotations
    reading = Reading(
        corpus.title,
        entries.origins,
        excluded,
        named=named,
        whole_folder=bool(corpus.tables) and path.is_dir() and entries.root == corpus.root,
        audio_elsewhere=entries.root != corpus.root,
        restated=restated,
        stated_folds=bool(stated),
    )
    return Listing(entries.root, tuple(located), folds, unlocated, lineage, annotations, reading)


def _entries_at(
    path: Path, layout: str | Path | None, roles: Mapping[str, str], audio_root: str | Path | None
) -> tuple[Corpus, Entries]:
    corpus = _corpus_at(path, layout)
    if corpus.tables:
        root = None if audio_root is None else Path(audio_root).expanduser()
        if root and not root.is_dir():
            raise DevsimError(f"`audio_root=` {root} is not a folder. Check the path.")
        return corpus, read_entries(corpus, roles, root)
    if any(roles.values()) or audio_root is not None:
        raise DevsimError(
            f"`columns=` and `audio_root=` are for a table, and none was found in {path}. "
            "Give the table's own path as the source."
        )
    names = find_audio(corpus.root)
    if layout is None and corpus.layout is FOLDER:
        corpus = corpus._replace(layout=_layout_of_names(names))
    is_built_in = corpus.layout in built_in_layouts().values()
    if is_built_in and not find_fold_files(corpus.root) and (inner := _wrapper(corpus, names)):
        corpus = corpus._replace(root=corpus.root / inner)
        names = [name.removeprefix(f"{inner}/") for name in names]
    return corpus, Entries(corpus.root, dict.fromkeys(names, Entry()))


def _wrapper(corpus: Corpus, names: Sequence[str]) -> str:
    """Return the subfolder that a corpus was unpacked into: it holds the lists, or the classes."""
    folders = {posixpath.dirname(name) for name in names}
    shared = posixpath.commonpath(folders) if folders else ""
    is_a_class = shared in folders
    parts = (posixpath.dirname(shared) if is_a_class else shared).split("/")
    inner = PurePosixPath(*takewhile(lambda part: not published.split_named(part, {}), parts))
    for folder in reversed([inner, *inner.parents]):
        if any((corpus.root / folder / name).is_file() for name in corpus.layout.lists.values()):
            return "/".join(folder.parts)
    return "/".join(inner.parts)


def _corpus_at(path: Path, asked: str | Path | None) -> Corpus:
    if not path.exists():
        raise DevsimError(f"{path} does not exist. Check the path.")
    if path.is_file() and not (
        path.suffix.lower() in (".csv", ".tsv", ".txt") or is_manifest(path)
    ):
        raise DevsimError(f"{path} is a file. Give its folder, or a .csv table that lists it.")
    if asked is None and (path / LAYOUT_FILE).is_file():
        asked = path / LAYOUT_FILE
    if asked is not None:
        return _corpus_as(path, read_layout(asked))
    if path.is_file():
        known = path.name.lower() != META_FILE and find_corpus(path, built_in_layouts().values())
        return known or Corpus(TABLE, path.parent, [path])
    root = path
    parent = Path(os.path.abspath(path)).parent
    in_dataset = _meta_file(parent) or (parent / FOLDS_FOLDER).is_dir()
    if not _meta_file(path) and Path(os.path.abspath(path)).name == AUDIO_FOLDER and in_dataset:
        root = parent
    if table := _meta_file(root):
        return Corpus(TABLE, root, [table])
    if not find_fold_files(root) and (known := find_corpus(root, built_in_layouts().values())):
        return known
    globs = ("*.[ct]sv", "*.json*", "*.parquet", "*/metadata.parquet", "meta*/*.[ct]sv")
    others = [str(p.relative_to(root)) for glob in globs for p in root.glob(glob)]
    if others := [name for name in others if not name.startswith(("fold", "."))]:
        log.warning(
            "%s has no %s, so %s is not read. To use a table, give its own path.",
            *(path, META_FILE, abbreviate(sorted(others))),
        )
    return Corpus(FOLDER, root, [])


def _corpus_as(path: Path, layout: Layout) -> Corpus:
    if found := find_corpus(path, [replace(layout, marks=[])]):
        return found._replace(layout=layout)
    if path.is_file():
        return Corpus(layout, path.parent, [path])
    if layout is TABLE or layout.tables or layout.other_tables:
        raise DevsimError(
            f"{path} has no table of the layout {layout.name!r} "
            f"({abbreviate(layout.tables) or 'none'}). Give the table's own path."
        )
    return Corpus(layout, path, [])


def _meta_file(folder: Path) -> Path | None:
    return next((p for p in sorted(folder.glob("[mM]*")) if p.name.lower() == META_FILE), None)


def _layout_of_names(names: Sequence[str]) -> Layout:
    """Return the layout without tables whose pattern most clips' paths have."""
    for layout in built_in_layouts().values():
        if layout.pattern and not (layout.tables or layout.other_tables):
            left_out, _ = _excluded(names, layout.exclude)
            if 2 * sum(bool(layout.cells_in(n)) for n in names) > len(names) - len(left_out):
                return layout
    return FOLDER


def _fold_files(corpus: Corpus, entries: Entries) -> tuple[dict[int, Fold], dict[str, str]]:
    """Read TAU's lists. Where there is no table, they name clips too."""
    names = list(entries.clips)
    folds, labels = read_folds(corpus.root, names)
    fold_names = names_in(folds.values())
    if names and fold_names and set(names).isdisjoint(fold_names):
        raise DevsimError(
            f"No name in the folds of {corpus.root} matches "
            f"{corpus.tables[0] if corpus.tables else 'its audio'}. The folds have "
            f"{abbreviate(fold_names, 2)}; the clips are {abbreviate(names, 2)}. "
            "Use lists and audio of one edition."
        )
    if not corpus.tables:
        entries.clips = dict.fromkeys(names + fold_names, Entry())
    if folds:
        entries.origins["split"] = "the lists of its folds"
    return folds, labels


def _excluded(names: Sequence[str], patterns: Iterable[str]) -> tuple[set[str], dict[str, int]]:
    """Return the names that any pattern matches, as a file or a folder, and each one's count."""
    left_out, counts = set(), {}
    for pattern in patterns:
        glob = pattern.replace("\\", "/").removeprefix("./").strip("/")
        matches = re.compile(fnmatch.translate(f"*/{glob}/*")).match
        if found := [name for name in names if matches(f"/{name}/")]:
            left_out.update(found)
            counts[pattern] = len(found)
    return left_out, counts


def _add_cells_of_pattern(entries: Entries, layout: Layout) -> None:
    folder = Path(os.path.abspath(entries.root)).name  # it may be a subset's, such as dev-clean
    for name, entry in entries.clips.items() if layout.pattern else ():
        found = layout.cells_in(name) | {
            role: cell
            for role, cell in layout.cells_in(f"{folder}/{name}").items()
            if role == "split"
        }
        cells = {r: c for r, c in found.items() if c and getattr(entry, r, None) == ""}
        entries.clips[name] = entry._replace(**cells)
        for role in cells:
            entries.origins.setdefault(role, "the files' paths")


def _stated_lists(
    corpus: Corpus, entries: Entries, roles: Mapping[str, str], left_out: Iterable[str]
) -> published.Lists:
    clips, origins, layout = entries.clips, entries.origins, corpus.layout
    if lists := published.of_folds({name: entry.fold for name, entry in clips.items()}):
        origins["split"] = origins["fold"]
        return lists
    if roles.get("split") == "":
        return {}
    values = {entry.split for entry in clips.values()}
    named = {value: published.split_named(value, layout.splits) for value in values}
    unknown = sorted(value for value, split in named.items() if value and not split)
    if lists := published.of_splits({n: e.split for n, e in clips.items()}, layout.splits):
        if unknown and unknown != ["unused"]:  # which is what an export calls them
            log.warning(
                f"{corpus.root}: {origins['split']} has {abbreviate(unknown)}. Those clips are in "
                "no list. To use them, call them train, validation or test."
            )
        return lists
    if unknown and (roles.get("split") or "train" in named.values()):
        raise DevsimError(
            f"{corpus.root}: {origins['split']} has {abbreviate(unknown)}, and no test or "
            'validation. Rename them, or give `columns="split="` to read no split. If they are '
            f'folds, give `columns="fold={roles.get("split", "NAME")}"`.'
        )
    files = {
        s: corpus.root / name for s, name in layout.lists.items() if (corpus.root / name).is_file()
    }
    if not files:
        return {}
    origins["split"] = " and ".join(path.name for path in files.values())
    return published.of_lists(files, [*clips, *sorted(left_out)])


def _completed(
    entries: Entries, fold_labels: Mapping[str, str], folder_labels: Mapping[str, str]
) -> list[Clip]:
    """Fill empty cells from TAU names, the folds' lists and subfolders, and note their origin."""
    rows = [Clip(name, e.label, e.location, e.device.lower()) for name, e in entries.clips.items()]
    if all(all(row.meta_row) for row in rows):
        return rows
    names = [parse_name(row.filename) for row in rows]
    all_tau, clips = all(names), []
    for row, name in zip(rows, names, strict=True):
        listed, folder = (
            fold_labels.get(row.filename),
            folder_labels.get(row.filename) or UNLABELLED,
        )
        # A name such as "dog/take-two-1-2-final" looks like TAU's only by chance.
        if name and (
            name.scene.lower() in TAU_SCENES or (all_tau and folder in (UNLABELLED, name.scene))
        ):
            defaults, origin = name._asdict(), "the files' names"
            entries.origins.setdefault("location", origin)
        else:
            defaults, origin = (
                {"scene": folder, "location": "", "device": "a"},
                "the folders' names",
            )
        entries.origins.setdefault("label", "the lists of its folds" if listed else origin)
        location, device = row.location or defaults["location"], row.device or defaults["device"]
        clips.append(Clip(row.filename, row.label or listed or defaults["scene"], location, device))
    return clips


def _subfolders(filename: str) -> list[str]:
    folders = filename.removeprefix(f"{AUDIO_FOLDER}/").split("/")[:-1]
    return [] if folders[:1] in ([""], [".."]) else folders
