"""``rebuild``: a dataset's audio again, from its records and its source."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Unpack

from devsim.dataset.applied import check_not_mirrored
from devsim.dataset.folder import OFFSETS_KEPT
from devsim.dataset.job import Execution, Shard
from devsim.dataset.reader import Dataset, open_dataset
from devsim.dataset.recipe import README_FILE, Options
from devsim.dataset.writer import DatasetWriter, Summary
from devsim.errors import AudioError, DevsimError, abbreviate
from devsim.files.audio_reader import AudioFile, has_offset, is_sequential
from devsim.files.writing import check_outside
from devsim.plan.plan import Plan, Row
from devsim.plan.segments import Segment
from devsim.source.corpus import SYNTHETIC_NOTE, ListingOptions, Source, open_source
from devsim.source.lineage import Lineage
from devsim.source.listing import Clip

log = logging.getLogger(__name__)


def rebuild(
    dataset: str | Path,
    *,
    out: str | Path,
    source: str | Path | None = None,
    key: str | Path | None = None,
    jobs: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    **listing_options: Unpack[ListingOptions],
) -> tuple[Summary, list[str]]:
    """Make any dataset again, with the rows, devices, level and options that it records.

    Args:
        dataset: The folder of its lists, recipe and devices. It needs no audio.
        out: The folder for the new copy.
        source: The audio that it was made from. The default is where that was at the time.
        key: The folder of a blind set's records, unless it lies beside the set.
        jobs, shard, scheduler: As in ``generate``.
        listing_options: As in ``generate``. The default is how the source was read at the time.

    Returns:
        The summary, and the names of the files whose checksums differ from the recorded ones.
        They do differ for what release 0.1 made from lossy audio, or from audio with an offset.
    """
    opened, out = open_dataset(dataset, key), Path(out).expanduser()
    check_not_mirrored(opened.records)
    recipe = opened.recipe
    if recipe is None or not opened.provenance:
        raise DevsimError(f"{dataset} has no recipe.json or provenance.csv to rebuild it from.")
    for folder in (opened.listing.root, opened.records):
        check_outside(out, folder)
    source = source or opened.source_path
    if source is None and SYNTHETIC_NOTE not in recipe.notes:
        raise DevsimError(f"The source of {dataset} is not where it was. Give it as `source=`.")
    options = Options(**recipe.options)
    reading: dict[str, Any] = {"source_device": options.source_device}
    reading |= opened.source_reading.options
    reading |= {name: value for name, value in listing_options.items() if value}
    corpus = open_source(source, channel=options.channel, **reading)
    if _was_read_plainly(opened, corpus):
        reading["layout"] = "folder"
        corpus = open_source(source, channel=options.channel, **reading)
    plan = _recorded_plan(opened, corpus, options)
    execution = Execution(jobs, Shard.parse(shard), scheduler)
    summary = DatasetWriter(plan, corpus, out, recipe.seed, options, execution, recipe).write()
    made = open_dataset(out).provenance if summary.listed else {}
    recorded = {name: row.checksum for name, row in opened.provenance.items() if row.checksum}
    differing = [n for n, row in made.items() if recorded.get(n, row.checksum) != row.checksum]
    for cause in _known_causes(opened, corpus, differing):
        log.warning(cause)
    for name, then in recipe.libraries.items():
        if differing and (now := summary.recipe.libraries.get(name, then)) != then:
            log.warning(f"The dataset was made with {name} {then}, and this install has {now}.")
    return summary, differing


def _was_read_plainly(dataset: Dataset, source: Source) -> bool:
    """Release 0.1 knew no layouts, so its names start from the very folder that it was given."""
    if source.listing.root == source.path or any(source.options.values()):
        return False
    return all((source.path / row.source).is_file() for row in dataset.provenance.values())


def _known_causes(dataset: Dataset, source: Source, differing: Sequence[str]) -> Iterator[str]:
    """Say why files differ although their source may be unchanged."""
    lineage = dataset.listing.lineage
    # Only the files of release 0.1, and silence, have no checksum of their sound.
    early = (name for name in differing if not lineage.get(name, Lineage()).sound_checksum)
    paths = [source.listing.path(name) for name in {dataset.provenance[n].source for n in early}]
    if any(map(is_sequential, paths)):
        yield (
            "Release 0.1 made this dataset, and read lossy audio with another decoder. The new "
            "files differ by rounding, and those from MP3 no longer have gaps."
        )
    if any(has_offset(path, source.channel) for path in paths):
        yield f"{OFFSETS_KEPT} The new files are without it."


def _recorded_plan(dataset: Dataset, source: Source, options: Options) -> Plan:
    assert dataset.recipe
    listing, recipe, devices = dataset.listing, dataset.recipe, dataset.devices
    changed = [
        name
        for name, fingerprint in recipe.devices.items()
        if fingerprint != (devices[name].fingerprint if name in devices else None)
    ]
    changed += [c.filename for c in listing.clips if c.filename not in dataset.provenance]
    if changed:
        raise DevsimError(
            f"The records of {dataset.records} do not agree on {abbreviate(changed)}. "
            "`devsim verify --quick` says more."
        )

    @cache
    def segment_frames(filename: str) -> int | None:
        with suppress(AudioError), AudioFile(source.listing.path(filename)) as audio:
            return round((options.segment_seconds or 0) * audio.rate)
        return None  # named when it cannot be rendered

    def row_of(clip: Clip) -> Row:
        record = dataset.provenance[clip.filename]
        segment = Segment(
            clip.segment,
            record.source,
            clip.label,
            clip.location,
            start=int(record.source_start_sample or 0),
            frames=segment_frames(record.source) if record.source_start_sample else None,
            located=clip.filename not in listing.unlocated,
            lineage=source.listing.lineage.get(record.source, Lineage()),
        )
        files = [r.file for r in devices[clip.device].responses] if record.response else []
        return Row(
            clip.filename, segment, clip.device, files.index(record.response) if files else None
        )

    readme = dataset.records / README_FILE
    return Plan(
        list(map(row_of, listing.clips)),
        listing.folds,
        devices,
        split=recipe.split,
        readme=readme.read_text(encoding="utf-8") if readme.is_file() else "",
        blind=bool(recipe.split and (recipe.split["design"] or {}).get("blind")),
    )
