"""``generate``: every clip of a source on every device asked for."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any, Unpack

from devsim.dataset.job import Execution, Shard, wants_headroom
from devsim.dataset.recipe import (
    DEFAULT_BITS,
    DEFAULT_RATE,
    DEVICES_FOLDER,
    SOURCE_RATE,
    Options,
    read_recipe,
)
from devsim.dataset.writer import DatasetWriter, Summary
from devsim.devices.device import Device
from devsim.devices.folder import read_device
from devsim.devices.lookup import DeviceSpec, DeviceSpecs, device_order, select_devices
from devsim.errors import DevsimError, abbreviate
from devsim.files.audio_reader import MEAN, rate_of
from devsim.hashing import checked_seed
from devsim.limits import MAX_ROWS, check_range
from devsim.parallel import counted, progress
from devsim.plan.plan import Plan, RowMaker, inherited_folds
from devsim.plan.segments import segments_of
from devsim.source.corpus import Source, SourceOptions, open_source, warn_if_tau_lists_are_missing

log = logging.getLogger(__name__)


def generate(
    devices: DeviceSpecs,
    *,
    source: str | Path | None = None,
    out: str | Path = "devsim-out",
    seed: int = 0,
    gain_db: float = 0.0,
    calibration_db: float | None = None,
    headroom: bool | None = None,
    rate: int | str = DEFAULT_RATE,
    bits: int = DEFAULT_BITS,
    audio_format: str = "wav",
    channel: str = MEAN,
    segment_seconds: float | None = None,
    jobs: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
    **source_options: Unpack[SourceOptions],
) -> Summary:
    """Record every clip of ``source`` with each device, into the dataset ``out``.

    A rerun does only what is missing, and may add devices. Clips that cannot be used do not stop
    the rest: look at the result's ``failures``.

    Args:
        devices: Names such as ``"A,S1-S3"``, folders of devices, or ``Device`` objects.
        source: A folder of audio, or a table that lists it. The default is the synthetic sample.
        out: The dataset's folder.
        seed: Chooses each location's angle, and other draws. It never changes a split.
        gain_db: One gain in dB for the whole corpus, A included.
        calibration_db: The shift in dB of the devices' levels. None follows the source's level.
        headroom: Whether to lower all files of a device that a loud source would clip. The default
            is to, unless ``gain_db`` is positive.
        rate: The output's sample rate in Hz, or ``"source"`` for the one that all clips have.
        bits: 24 or 16.
        audio_format: ``wav`` or ``flac``.
        channel: What to take of each source file: ``mean``, ``left``, ``right`` or a number from 1.
        segment_seconds: Cut recordings into segments of this length, which share their location.
        jobs: The number of workers. The default is every core.
        shard: ``"I/N"`` renders part I, from 1, of N. The last to finish writes the lists.
        scheduler: The address of a Dask scheduler to render on.
        dry_run: Count files and disk space, and write nothing.
        source_options: How to read the source: ``source_device``, ``location_pattern``,
            ``columns``, ``audio_root``, ``exclude``, ``layout`` and ``labels_as_typed``. They are
            explained in docs/corpora.md.

    >>> generate("S7", source="recordings", out="recordings-s7").devices["s7"].files
    """
    seed = checked_seed(seed)
    headroom = wants_headroom(headroom, gain_db)
    execution = Execution(jobs, Shard.parse(shard), scheduler, dry_run, headroom=headroom)
    devices = [devices] if isinstance(devices, str | Path | Device) else list(devices)
    asked, with_source = select_devices(devices)
    with_source = with_source or _copies_the_source(devices)
    if not (asked or with_source):
        raise DevsimError('No device was given. Name one, as in `devices="S7"`.')
    corpus, options = open_with_options(
        source,
        audio_format,
        channel,
        source_options,
        gain_db=gain_db,
        calibration_db=calibration_db,
        rate=rate,
        bits=bits,
        segment_seconds=segment_seconds,
    )
    out = Path(out).expanduser()
    wanted: dict[str, Device | None] = {device.name: device for device in asked}
    if with_source and wanted.setdefault(corpus.output_device, None):
        raise DevsimError(
            f"The source is itself device {corpus.output_device}. Ask for it or for A."
        )
    everyone = _devices_already_in(out, but=set(wanted)) | wanted
    segments = segments_of(corpus.listing, corpus.clips, segment_seconds, jobs)
    check_range("The number of files to make", len(segments) * len(everyone), 1, MAX_ROWS)
    maker = RowMaker({name: d for name, d in everyone.items() if d}, seed, options.format)
    rows = [r for name in sorted(everyone, key=device_order) for r in maker.rows(segments, name)]
    plan = Plan(rows, inherited_folds(rows, corpus.listing.folds), dict(maker.devices))
    for number in (
        number for number, fold in plan.folds.items() if not (fold.test or fold.validation)
    ):
        log.warning(
            f"Fold {number} of {corpus.path} has no test clips: fold{number}_evaluate.csv and "
            f"fold{number}_test.csv are missing or empty."
        )
    return DatasetWriter(plan, corpus, out, seed, options, execution).write()


def open_with_options(
    path: str | Path | None,
    audio_format: str,
    channel: str,
    source_options: SourceOptions,
    **others: Any,
) -> tuple[Source, Options]:
    """Open the source of ``generate`` or ``build``. ``others`` are further ``Options``."""
    channel = str(channel).lower()
    source = open_source(path, channel=channel, **source_options)
    warn_if_tau_lists_are_missing(source)
    if isinstance(others["rate"], str):
        others["rate"] = _own_rate(source, others["rate"])
    return source, Options(
        format=audio_format.lower(),
        channel=channel,
        source_device=source.device,
        location_pattern=source_options.get("location_pattern"),
        **others,
    )


def _own_rate(source: Source, asked: str) -> int:
    """Return the rate of the source's clips. A damaged one is named later."""
    if asked.lower() != SOURCE_RATE:
        raise DevsimError(f"`rate=` is {asked!r}; give a number of hertz, or {SOURCE_RATE}.")
    paths = [source.listing.path(clip.filename) for clip in source.clips]
    with progress("Reading rates", len(paths)) as advance:
        rates = Counter(filter(None, counted(map(rate_of, paths), advance)))
    if len(rates) != 1:
        found = (f"{count:,} at {rate:,} Hz" for rate, count in rates.most_common())
        raise DevsimError(
            f"A dataset has one rate, and the clips of {source.path} "
            + (f"have several: {abbreviate(found)}. " if rates else "cannot be read. ")
            + "Give `rate=` in hertz. `devsim apply` keeps each clip's own."
        )
    return next(iter(rates))


def _copies_the_source(specs: list[DeviceSpec]) -> bool:
    """Whether a spec is the ``devices`` folder of a dataset that has A too."""
    folders = (Path(spec).expanduser() for spec in specs if not isinstance(spec, Device))
    recipes = (read_recipe(folder.parent) for folder in folders if folder.name == DEVICES_FOLDER)
    return any(None in recipe.devices.values() for recipe in recipes if recipe)


def _devices_already_in(out: Path, but: set[str]) -> dict[str, Device | None]:
    """Return the other devices of an earlier run, which stay in the dataset."""
    if not (recipe := read_recipe(out)):
        return {}
    devices: dict[str, Device | None] = {}
    for name, fingerprint in recipe.devices.items():
        copy = out / DEVICES_FOLDER / name
        # A run that was killed before it copied a device has no audio on it.
        if name not in but and (fingerprint is None or copy.exists()):
            devices[name] = read_device(copy) if fingerprint else None
    return devices
