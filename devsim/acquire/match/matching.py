"""Matching devices to unpaired audio, from the folders to the comparison on held-out clips."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle
from pathlib import Path
from statistics import median
from typing import Unpack

import numpy as np
from threadpoolctl import threadpool_limits

from devsim.acquire.match.comparison import (
    AudioSummary,
    difference_in_kind,
    save_comparison,
    summarise,
)
from devsim.acquire.match.estimation import Matcher
from devsim.acquire.match.sampling import Excerpt, sample_groups, usual_rate
from devsim.acquire.naming import distinct_names, given_name, name_from
from devsim.acquire.profiles import Profile, profile_of
from devsim.devices.device import Device
from devsim.devices.folder import save_device
from devsim.errors import DevsimError, abbreviate
from devsim.files.audio_reader import MEAN
from devsim.files.writing import PARTIAL_PREFIX, exclusive, is_taken, remove
from devsim.limits import MAX_DEVICES
from devsim.parallel import map_with_progress, worker_count
from devsim.source.corpus import ListingOptions, Source, open_source
from devsim.source.listing import Clip

_HELD_OUT = slice(1, None, 5)
_MOST_REHEARSED = 32  # locations
_MOST_COMPARED = 400  # excerpts
_LONGEST_PREFIX = 32
_LEAST_FILE_SECONDS = 8.0  # for a file to stand for a recorder
_STAGING = f"{PARTIAL_PREFIX}match"

log = logging.getLogger(__name__)

Groups = Mapping[str, Sequence[Excerpt]]


@dataclass(frozen=True)
class Match:
    """Matched devices, their folders, and a ``plot`` of how well the match does.

    ``held_out`` compares ``source``, ``simulated`` and ``real`` audio on ``held_out_seconds`` of
    the target. Its devices were matched without those clips, and ``devices`` then to all.
    """

    devices: list[Device]
    folders: list[Path]
    plot: Path
    held_out: dict[str, AudioSummary]
    held_out_seconds: float


def match_devices(
    source: str | Path,
    target: str | Path,
    *,
    out: str | Path = "devsim-out",
    name: str | None = None,
    per_location: bool = False,
    location_pattern: str | None = None,
    source_device: str | None = None,
    target_device: str | None = None,
    channel: str = MEAN,
    target_channel: str = MEAN,
    force: bool = False,
    jobs: int | None = None,
    **listing_options: Unpack[ListingOptions],
) -> Match:
    """Make devices that turn the source into audio like the target's, and write them to ``out``.

    The clips need no pairs and no labels, but both folders must hold the same kind of sound.

    Args:
        source: The folder or table of the good recorder's clips.
        target: That of the clips from the field.
        out: Gets ``<name>/``, or ``<name>_<location>/`` for each location, and ``<name>.png``.
        name: The device's name, or the prefix of several. By default it comes from ``target``.
        per_location: Make one device for each of the target's locations: its recorders or speakers.
        location_pattern: A regular expression that finds the location in a target clip's path.
        source_device: Which of the source's rows stand for A.
        target_device: Which of the target's rows to match, if it lists several devices.
        channel: The source's: ``mean``, ``left``, ``right`` or a number from 1.
        target_channel: The target's.
        force: Go on even if the folders plainly hold different kinds of sound.
        jobs: The number of workers. By default, every core.
        listing_options: How to read the source, as in ``generate``.

    >>> match = match_devices("studio", "field", name="field", per_location=True, out="devices")
    >>> transform = RandomDevice(match.devices, source="studio")
    """
    out, jobs = Path(out).expanduser(), worker_count(jobs)
    good = open_source(source, source_device=source_device, channel=channel, **listing_options)
    field = _open_target(target, target_device, target_channel, location_pattern)
    name = name_from(field.path.resolve().stem) if name is None else given_name(name)
    for folder in (good, field):
        folder.check_outside(out)
    if good.listing.root.samefile(field.listing.root) and good.clips == field.clips:
        raise DevsimError(f"`source=` and `target=` are both {good.path}. Give the field's audio.")
    groups = _by_location(field, name) if per_location else {name: field.clips}

    rate = usual_rate(good)
    with threadpool_limits(1):  # sums then come out the same on any number of cores
        sources = sample_groups(good, {"": good.clips}, rate, jobs)[""]
        targets = sample_groups(field, groups, rate, jobs)
        if silent := groups.keys() - targets.keys():
            log.warning(f"Left out, for having no sound: {abbreviate(sorted(silent))}.")
        if per_location:
            _check_locations(field, targets)
        _check_kind(good, field, sources, targets, force)
        held_out, seconds = _rehearse(sources, targets, rate, good.level_dbfs, jobs)
        devices = _learn(Matcher(sources, rate, good.level_dbfs), targets, targets, jobs)

    before, after = held_out["source"].error_db, held_out["simulated"].error_db
    if after >= before:
        caveat = (
            f"On held-out clips the match was no closer to the target than doing nothing: "
            f"{after:.1f} dB against {before:.1f}."
        )
        log.warning(f"{caveat} The recorders may be alike, or the clips too few to tell.")
        devices = [replace(device, caveat=caveat) for device in devices]
    match = Match(devices, [out / d.name for d in devices], out / f"{name}.png", held_out, seconds)
    _save(match, out, rate)
    return match


def _open_target(path: str | Path, device: str | None, channel: str, pattern: str | None) -> Source:
    try:
        target = open_source(path, source_device=device, channel=channel, location_pattern=pattern)
    except DevsimError as error:
        message = str(error).replace("render with `source_device=`", "match with `target_device=`")
        raise DevsimError(message.replace("`source=`", "`target=`")) from error
    devices = sorted({clip.device for clip in target.listing.clips})
    if device is None and len(devices) > 1:
        raise DevsimError(
            f"{path} lists the devices {abbreviate(devices, 20)}. Name the one to match with "
            "`target_device=`."
        )
    return target


def _by_location(target: Source, prefix: str) -> dict[str, Sequence[Clip]]:
    """Return each location's clips, by the name of its device."""
    located = defaultdict(list)
    for clip in target.clips:
        located[clip.location].append(clip)
    if len(located) > MAX_DEVICES:
        raise DevsimError(
            f"{target.path} has {len(located):,} locations, and the limit is {MAX_DEVICES:,} "
            "devices. Group its clips by recorder with `location_pattern=`, or match it in parts."
        )
    if len(prefix) > _LONGEST_PREFIX:
        raise DevsimError(
            f"The name {prefix} leaves no room for a location. Give a `name=` of "
            f"{_LONGEST_PREFIX} characters at most."
        )
    locations = sorted(located)
    names = distinct_names(f"{prefix}_{place}" for place in locations)
    return {name: located[place] for name, place in zip(names, locations, strict=True)}


def _check_locations(target: Source, groups: Groups) -> None:
    """Refuse to make a device of each short clip, where nothing says who recorded it."""
    seconds = median(sum(e.profile.seconds for e in own) for own in groups.values())
    unlocated = all(clip.filename in target.listing.unlocated for clip in target.clips)
    if unlocated and seconds < _LEAST_FILE_SECONDS:
        raise DevsimError(
            f"{target.path} gives its clips no locations, so each clip would become a device. Say "
            "where the recorder is in their paths with `location_pattern=`, or "
            "leave out `per_location=True`."
        )


def _check_kind(
    source: Source, target: Source, sources: Sequence[Excerpt], targets: Groups, force: bool
) -> None:
    difference = difference_in_kind(_profiles(sources), _profiles([*chain(*targets.values())]))
    if not difference:
        log.info(
            "This assumes that both folders hold the same kind of sound. Any difference in their "
            "voices, rooms or scenes becomes part of the device."
        )
        return
    message = (
        f"{source.path} and {target.path} do not hold the same kind of sound: {difference}. "
        "That difference would become part of the device."
    )
    if not force:
        raise DevsimError(
            f"{message} Give a source that is like the target, or insist with `force=True`."
        )
    log.warning(message)


def _learn(matcher: Matcher, targets: Groups, group: Groups, jobs: int) -> list[Device]:
    """Return a device for each target. If the ``group`` has several, they lean toward it."""
    shared = matcher.group(group.values()) if len(group) > 1 else None

    def learn(name: str) -> Device:
        return matcher.device(name, targets[name], shared)

    with map_with_progress("Matching", learn, list(targets), unit="devices", jobs=jobs) as devices:
        return list(devices)


def _rehearse(
    sources: Sequence[Excerpt], targets: Groups, rate: int, level_dbfs: float | None, jobs: int
) -> tuple[dict[str, AudioSummary], float]:
    """Match without a fifth of both folders, and compare on that fifth. Return its length too."""
    learnt = {name: _not_held_out(own) for name, own in targets.items()}
    tried = [name for name, own in targets.items() if own[_HELD_OUT]][:_MOST_REHEARSED]
    if not tried:  # every location has one excerpt, so only the group can be judged
        everything = {"group": [*chain(*targets.values())]}
        return _rehearse(sources, everything, rate, level_dbfs, jobs)
    matcher = Matcher(_not_held_out(sources), rate, level_dbfs)
    devices = _learn(matcher, {name: learnt[name] for name in tried}, learnt, jobs)
    real = [(device, excerpt) for device in devices for excerpt in targets[device.name][_HELD_OUT]]
    clean = sources[_HELD_OUT]
    # Each device records as often as it has real excerpts, and every clean excerpt is recorded.
    turns = range(min(max(len(real), len(clean)), _MOST_COMPARED))
    simulated = []
    for turn, (device, _), excerpt in zip(turns, cycle(real), cycle(clean)):
        recorded = np.clip(device.record(excerpt.read(), excerpt.rate, location=str(turn)), -1, 1)
        simulated.append(profile_of(recorded, excerpt.rate, rate) or excerpt.profile)
    audio = {
        "source": _profiles(clean),
        "simulated": simulated,
        "real": [excerpt.profile for _, excerpt in real],
    }
    return summarise(audio, rate), sum(profile.seconds for profile in audio["real"])


def _not_held_out(excerpts: Sequence[Excerpt]) -> list[Excerpt]:
    kept = list(excerpts)
    del kept[_HELD_OUT]
    return kept


def _profiles(excerpts: Sequence[Excerpt]) -> list[Profile]:
    return [excerpt.profile for excerpt in excerpts]


def _save(match: Match, out: Path, rate: int) -> None:
    """Write all devices aside, and then move them in, so that a failure leaves no part of a set."""
    with exclusive(out):
        staging = out / _STAGING
        remove(staging)  # a killed run's
        try:
            new = []
            for device in match.devices:
                if is_taken(out / device.name):
                    save_device(device, out)  # which refuses all but the same device
                else:
                    new.append(save_device(device, staging))
            title = f"{match.plot.stem}, on {match.held_out_seconds:,.0f} s of held-out audio"
            save_comparison(match.held_out, rate, title, match.plot)
            for folder in new:
                folder.replace(out / folder.name)
        finally:
            remove(staging)
