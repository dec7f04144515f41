"""The pieces of source audio that rows are made from, each with a name of its own."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from devsim.errors import DevsimError
from devsim.files.audio_reader import frames_and_rate, serial_decoding_seconds
from devsim.hashing import stable_hash
from devsim.parallel import map_with_progress
from devsim.source.annotations import Annotations
from devsim.source.lineage import Lineage, sound_checksums
from devsim.source.listing import AUDIO_FOLDER, UNLABELLED, Clip, Listing
from devsim.source.names import caseless, parse_name, stem_of

_MAX_NAME_BYTES = 200  # leaves room for a part, a device and an extension in 255 bytes
_KEPT_NAME_BYTES = 160
_UNLISTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
FORMULA = re.compile(r"=|[-+@].*(\w\(|\|)")
_SECONDS_WORTH_PROCESSES = 2
_MOST_BATCHES = 1000

log = logging.getLogger(__name__)


class Segment(NamedTuple):
    """A listed file, or ``frames`` of it from ``start``. Outputs are named ``<name>-<device>``.

    Unless it is ``located``, its location is made up. ``lineage`` is the listed file's own.
    """

    name: str
    source: str
    label: str
    location: str
    start: int = 0
    frames: int | None = None
    located: bool = True
    lineage: Lineage = Lineage()


def segments_of(
    listing: Listing, clips: Sequence[Clip], seconds: float | None, jobs: int | None = 1
) -> list[Segment]:
    """Return one device's clips as segments: whole, or cut into parts of ``seconds``.

    A clip with a transcript stays whole. A lossy file is read through to learn its length, and
    ``jobs`` workers share that work.
    """
    _check_text(clips)
    segments = [
        Segment(
            name,
            clip.filename,
            clip.label,
            clip.location,
            located=clip.filename not in listing.unlocated,
            lineage=listing.lineage.get(clip.filename, Lineage()),
        )
        for clip, name in zip(clips, _distinct_names(clips), strict=True)
    ]
    if seconds is None:
        return segments
    files = listing.find_files(clip.filename for clip in clips)
    paths = {name: path for name, (path, _) in files.items() if listing.transcript(name) is None}
    if spoken := len(files) - len(paths):
        log.warning(f"{spoken:,} clip(s) stay whole, as a transcript cannot be cut.")
    lengths = dict(zip(paths, _lengths(list(paths.values()), jobs), strict=True))
    parts, remainders = [], []
    for segment in segments:
        if segment.source not in lengths:
            parts.append(segment._replace(name=f"{segment.name}-0"))
            continue
        frames, rate = lengths[segment.source]
        size = round(seconds * rate)
        count, left = divmod(frames, size)
        cut = [
            segment._replace(name=f"{segment.name}-{index}", start=index * size, frames=size)
            for index in range(count)
        ]
        parts += _labelled_by_events(cut, rate, listing.annotations)
        if not count:  # a recording shorter than one segment is kept whole
            parts.append(segment._replace(name=f"{segment.name}-0"))
        elif left:
            remainders.append(left / rate)
    if remainders:
        log.info(
            f"Cutting leaves out the last part of {len(remainders):,} recording(s), "
            f"{sum(remainders):,.1f} s in all, as each is shorter than a segment."
        )
    return parts


def _labelled_by_events(parts: list[Segment], rate: int, annotations: Annotations) -> list[Segment]:
    """Where a clip's label is that of its events, its parts without one have no label."""

    def has_event(part: Segment) -> bool:
        start, end = part.start / rate, (part.start + (part.frames or 0)) / rate
        return annotations.names_an_event(annotations.cropped(part.source, start, end), part.label)

    heard = set(filter(has_event, parts)) if "onset" in annotations.roles else set()
    return [p._replace(label=UNLABELLED) if heard and p not in heard else p for p in parts]


def _lengths(paths: Sequence[str], jobs: int | None) -> list[tuple[int, int]]:
    if len(paths) <= 1 or serial_decoding_seconds(paths) < _SECONDS_WORTH_PROCESSES:
        return list(map(frames_and_rate, paths))
    batch = len(paths) // _MOST_BATCHES + 1
    with map_with_progress(
        "Measuring lengths", frames_and_rate, paths, jobs=jobs, batch=batch, processes=True
    ) as lengths:
        return list(lengths)


def checksums_of(
    listing: Listing, segments: Iterable[Segment], rate: int, channel: str
) -> dict[Segment, str]:
    """Return the sound checksum that rendering would give each segment."""
    by_source: dict[str, set[Segment]] = {}
    for segment in segments:
        by_source.setdefault(segment.source, set()).add(segment)
    checksums = {}
    for source, parts in by_source.items():
        spans = {part: (part.start, part.frames) for part in parts}
        found = sound_checksums(listing.path(source), spans.values(), channel=channel, rate=rate)
        checksums.update({part: found[span] for part, span in spans.items()})
    return checksums


def _distinct_names(clips: Sequence[Clip]) -> list[str]:
    """Name clips by their stems. Those that clash gain their folders, and then a hash.

    A name that is too long for a file keeps its end, and gains a hash too.
    """

    def with_folders(clip: Clip, name: str) -> str:
        folders = clip.filename.removeprefix(f"{AUDIO_FOLDER}/").split("/")[:-1]
        return "_".join([*(f for f in folders if f.strip(".") and ":" not in f), name])

    def with_hash(clip: Clip, name: str) -> str:
        return f"{name}_{stable_hash(clip.filename):016x}"

    names = [c.segment if parse_name(c.filename) else stem_of(c.filename) for c in clips]
    for lengthen in (with_folders, with_hash):
        keys = list(map(caseless, names))
        uses = Counter(keys)
        if len(uses) == len(keys):
            break
        names = [
            lengthen(clip, name) if uses[key] > 1 else name
            for clip, name, key in zip(clips, names, keys, strict=True)
        ]
    return [
        with_hash(clip, name.encode()[-_KEPT_NAME_BYTES:].decode(errors="ignore").lstrip("."))
        if len(name.encode()) > _MAX_NAME_BYTES
        else name
        for clip, name in zip(clips, names, strict=True)
    ]


def _check_text(clips: Sequence[Clip]) -> None:
    """The lists hold users' text as typed, so what they cannot hold safely is refused."""
    for text in {cell for clip in clips for cell in clip.meta_row}:
        if _UNLISTABLE.search(text):
            raise DevsimError(
                f"The name or label {text!r} has a tab, a line break or bytes that are not UTF-8, "
                "which the lists cannot hold. Rename it."
            )
        if FORMULA.match(text):
            raise DevsimError(
                f"A spreadsheet would run the name or label {text!r} as a formula if the lists "
                "held it. Change its first character."
            )
