"""A source: a listing, and the one device in it whose rows are rendered."""

import logging
import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from devsim.devices.lookup import SOURCE_DEVICE
from devsim.errors import DevsimError, some
from devsim.files.audio_reader import MEAN
from devsim.source.folds import names_in
from devsim.source.level import measure_level
from devsim.source.listing import META_FILE, Clip, Listing, read_listing
from devsim.source.names import parse_name

SYNTHETIC_NOTE = "The audio is devsim's synthetic sample corpus, not real recordings."

_NOT_DEVICE_A = re.compile(r"[bcd]|s[bcd]|s\d+")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """``clips`` are the listing's rows on ``device``. ``path`` is the folder or table given."""

    path: Path
    listing: Listing
    device: str
    channel: str = MEAN
    synthetic: bool = False

    @cached_property
    def clips(self) -> tuple[Clip, ...]:
        """The rows that are rendered, in the listing's order."""
        return tuple(clip for clip in self.listing.clips if clip.device == self.device)

    @cached_property
    def level_dbfs(self) -> float | None:
        """The corpus's level, or None if it has no audio or only silence."""
        return measure_level(self.listing, self.clips, self.channel)

    @cached_property
    def label(self) -> str:
        """What a copy of the source is labelled: ``a``, unless it is known to be another device."""
        simulated = (self.listing.root / "devices" / self.device / "device.toml").is_file()
        return self.device if simulated or _NOT_DEVICE_A.fullmatch(self.device) else SOURCE_DEVICE

    @property
    def folder(self) -> Path:
        """The folder that must not be written to: for a table, the one that holds its audio."""
        if self.path.is_dir() or self.path.name.lower() == META_FILE:
            return self.listing.root
        folders = {clip.filename.rpartition("/")[0] for clip in self.listing.clips}
        return Path(os.path.commonpath([os.path.abspath(self.listing.root / f) for f in folders]))


def open_source(
    path: str | Path | None,
    *,
    device: str | None = None,
    channel: str = MEAN,
    location_pattern: str | None = None,
) -> Source:
    """Open a folder or table of audio, or with None the synthetic sample corpus.

    ``device`` picks the rows to render; the default is the only device, else ``a``.
    ``location_pattern`` is a regular expression that finds the location in each listed path.
    """
    synthetic = path is None
    if path is None:
        from devsim.source.sample.corpus import sample_corpus

        log.info("Using the synthetic sample audio. For real audio, give --source DIR.")
        path = sample_corpus()
    elif path == "":
        raise DevsimError("--source is empty. Give a folder, or leave the option out.")
    path = Path(path).expanduser()
    listing = read_listing(path)
    if unknown := set(names_in(listing.folds.values())).difference(
        clip.filename for clip in listing.clips
    ):
        log.warning(
            f"{len(unknown):,} name(s) in the folds of {path} are not among its clips, and are "
            f"passed over: {some(sorted(unknown), 3)}."
        )
    if location_pattern is not None:
        listing = _located(listing, location_pattern)
    return Source(path, listing, _chosen_device(listing, device), channel, synthetic)


def warn_if_tau_lists_are_missing(source: Source) -> None:
    """TAU's lists come in an archive of their own, which users forget to unpack."""
    listing = source.listing
    has_lists = listing.folds or not source.path.is_dir() or (listing.root / META_FILE).exists()
    if not has_lists and parse_name(listing.clips[0].filename):
        log.warning(
            f"{source.path} has TAU's names but no {META_FILE} or folds. If it is a TAU download, "
            "unpack its `meta` archive there to keep the official split."
        )


def _chosen_device(listing: Listing, asked: str | None) -> str:
    counts = Counter(clip.device for clip in listing.clips)
    default = next(iter(counts)) if len(counts) == 1 else SOURCE_DEVICE
    device = asked.lower() if asked else default
    if device not in counts:
        raise DevsimError(
            f"{listing.root} has no rows on device {device!r}. It has {some(sorted(counts), 20)}: "
            "name the one to render with --source-device."
        )
    return device


def _located(listing: Listing, pattern: str) -> Listing:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise DevsimError(
            f"--location-pattern {pattern!r} is not a regular expression: {error}."
        ) from error
    group = expression.groupindex.get("location", min(expression.groups, 1))
    matches = [expression.search(clip.filename) for clip in listing.clips]
    clips = tuple(
        clip._replace(location=(match and match[group]) or "")
        for clip, match in zip(listing.clips, matches, strict=True)
    )
    if unmatched := [clip.filename for clip in clips if not clip.location]:
        raise DevsimError(
            f"--location-pattern {pattern!r} finds no location in {some(unmatched)}. "
            "It is searched for in the whole listed path, and its first group is the location."
        )
    return replace(listing, clips=clips, unlocated=frozenset())
