"""What every format is given: each split's clips, with a safe key and the same fields.

An annotation keeps its column's name, or gets ``source_<name>`` if that is taken. Where some
locations are not known, ``made_up_location`` marks them, so they stay unknown in a later source.
In Lhotse, the fields are the ``custom`` ones of a cut's first supervision.
"""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from devsim.dataset.leakage import leaks
from devsim.dataset.reader import Dataset
from devsim.errors import DevsimError
from devsim.files.writing import Checksum
from devsim.hashing import stable_hash
from devsim.source.annotations import Annotations
from devsim.source.entries import MADE_UP_LOCATION
from devsim.source.listing import AUDIO_FOLDER, UNLABELLED, Clip
from devsim.source.manifests import EVENTS
from devsim.source.names import caseless

BLOCK_BYTES = 1 << 18  # stays in the L2 cache between the read, the checksum and the write
_KEY_BYTES = 200  # leaves room for a suffix in a file name of 255
# devsim's own fields, and the names that `datasets` takes for audio.
_TAKEN = re.compile(
    rf"filename|split|scene_label|class_index|device|location|{MADE_UP_LOCATION}|{EVENTS}"
    r"|text|onset|offset|audio|(.*_)?file_names?"
)

log = logging.getLogger(__name__)


class Example(NamedTuple):
    """One clip. ``key`` is unique, and has no dot, space or slash. ``checksum`` may be empty."""

    key: str
    path: str
    size: int
    checksum: str
    fields: dict[str, Any]

    @property
    def audio_name(self) -> str:
        """The name of the clip's copy."""
        return self.key + posixpath.splitext(self.path)[1].lower()


@dataclass(frozen=True)
class Contents:
    """The splits that have clips. A blind set has no ``classes``, and an unsplit one no fold."""

    splits: dict[str, list[Example]]
    classes: list[str]
    fold: int | None

    @property
    def counts(self) -> dict[str, int]:
        """The number of clips in each split."""
        return {split: len(examples) for split, examples in self.splits.items()}


class _SummedFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.checksum = Checksum()

    def read(self, size: int = -1, /) -> bytes:
        block = self._file.read(size)
        self.checksum.update(block)
        return block


class Job(NamedTuple):
    """``folder`` is where to write, and ``advance`` takes each count of finished clips."""

    folder: Path
    shard_bytes: int
    jobs: int | None
    advance: Callable[[int], None]


class Format(NamedTuple):
    """How to write one format. ``usage`` is the code that loads ``{split}``, for the README."""

    write_split: Callable[[str, list[Example], Job], None]
    usage: str
    copies_audio: bool = True
    readme_header: Callable[[Contents], str] = lambda contents: ""
    adapted: Callable[[Contents], Contents] = lambda contents: contents


def collect(dataset: Dataset, fold: int | None, skip_unused: bool) -> Contents:
    """List a fold's examples, by default the first fold's, and check that their files exist."""
    listing, blind = dataset.listing, _has_no_answers(dataset)
    if blind:
        log.info("%s is blind, so only its audio is exported. `key=` adds answers.", listing.root)
    fold = min(listing.folds, default=None) if fold is None else fold
    if fold is None:
        whole = "test" if blind else "train"
        log.info("%s has no folds, so every clip goes into the `%s` split.", listing.root, whole)
        by_split = {whole: list(listing.clips)}
    else:
        listed = dataset.sides(fold)
        if found := leaks(listed, fold, listing.lineage):
            log.warning(
                f"{dataset.records} has {len(found):,} leak(s), so a score on this export's test "
                f"split will be too high. {found[0]} `devsim verify` lists them all."
            )
        by_split = dataset.splits(fold)
    if skip_unused:
        by_split.pop("unused", None)

    classes = [] if blind else sorted({clip.label for clip in listing.clips})
    indices = {label: index for index, label in enumerate(classes)}
    keys = safe_keys([clip.filename for clip in listing.clips])
    wanted = (clip.filename for clips in by_split.values() for clip in clips)
    files = listing.find_files(wanted)

    def example(clip: Clip, split: str) -> Example:
        path, status = files[clip.filename]
        record = dataset.provenance.get(clip.filename)
        fields: dict[str, Any] = {"filename": clip.filename, "split": split}
        if not blind:
            fields |= {"scene_label": clip.label, "class_index": indices[clip.label]}
            fields |= {"device": clip.device, "location": clip.location}
            if listing.unlocated:
                fields[MADE_UP_LOCATION] = (
                    clip.location if clip.filename in listing.unlocated else ""
                )
            fields |= annotation_fields(listing.annotations, clip.filename)
        checksum = record.checksum if record else ""
        return Example(keys[clip.filename], path, status.st_size, checksum, fields)

    splits = {
        split: [example(clip, split) for clip in clips]
        for split, clips in by_split.items()
        if clips
    }
    if not splits:
        raise DevsimError(
            f"Fold {fold} of {listing.root} lists no clips. Leave out `skip_unused=True`."
        )
    return Contents(splits, classes, fold)


def annotation_fields(annotations: Annotations, filename: str) -> dict[str, Any]:
    """Return a clip's cells as typed, its transcript as ``text``, and its rows as ``events``.

    An event's ``onset`` and ``offset`` are numbers, in seconds.
    """
    columns, roles, own = annotations.columns, annotations.roles, annotations.event_columns
    timed = "onset" in roles
    # `text`, `onset` and `offset` are made from the columns in those roles, whatever their names.
    replaced = {t for r, t in roles.items() if t == r == "text" or (timed and r != "text")}

    def cells(row: Sequence[str], *, of_event: bool) -> dict[str, Any]:
        pairs = (pair for pair in zip(columns, row, strict=True) if (pair[0] in own) == of_event)
        return {_field_name(title): cell for title, cell in pairs if title not in replaced}

    def event(row: tuple[str, ...]) -> dict[str, Any]:
        found = cells(row, of_event=True)
        if roles.get("text") in own:
            found["text"] = annotations.cell(row, "text")
        if timed:
            found["onset"], found["offset"] = annotations.span(row) or (None, None)
        return found

    rows = annotations.rows.get(filename, ())
    fields = cells(rows[0] if rows else [""] * len(columns), of_event=False)
    if "text" in roles:
        fields["text"] = annotations.transcript(filename) or ""
    if own:
        fields[EVENTS] = [e for e in map(event, rows) if set(e.values()) - {"", None}]
    return fields


def _field_name(title: str) -> str:
    if not _TAKEN.fullmatch(title):
        return title
    return f"source_{title.replace('file_name', 'filename')}"


def safe_keys(filenames: Sequence[str]) -> dict[str, str]:
    """Name each file uniquely. WebDataset ends a key at a dot, and Kaldi-style tools at a space."""
    keys = {}
    for name in filenames:
        stem = posixpath.splitext(name.removeprefix(f"{AUDIO_FOLDER}/"))[0]
        plain = re.sub(r"[^\w-]+", "_", stem).strip("_") or "clip"
        keys[name] = plain.encode()[-_KEY_BYTES:].decode(errors="ignore")
    uses = Counter(caseless(key) for key in keys.values())
    return {
        name: key if uses[caseless(key)] == 1 else f"{key}-{stable_hash(name):016x}"
        for name, key in keys.items()
    }


@contextmanager
def checked_audio(example: Example) -> Iterator[_SummedFile]:
    """Yield the clip's file to be read to its end, then compare it with its provenance."""
    with open(example.path, "rb") as file:
        summed = _SummedFile(file)
        yield summed
    if example.checksum and summed.checksum.hexdigest() != example.checksum:
        raise DevsimError(
            f"{example.path} differs from its checksum in provenance.csv. `devsim verify` lists "
            "all damaged files: delete them, and run the command that made the dataset again."
        )


def _has_no_answers(dataset: Dataset) -> bool:
    listing = dataset.listing
    unlocated = dataset.recipe is None and len(listing.unlocated) == len(listing.clips)
    unlabelled = all(clip.label == UNLABELLED for clip in listing.clips)
    return unlocated and unlabelled and not listing.annotations.columns
