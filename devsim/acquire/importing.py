"""Devices from measured impulse responses, in audio or SOFA files, and from data sheets' curves."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from devsim import limits
from devsim.acquire.curves import CURVE_SUFFIXES, curve_response, read_curve, with_directions
from devsim.acquire.naming import distinct_names, given_name, group_by_angle, name_from
from devsim.acquire.profiles import profile_of
from devsim.acquire.responses import as_responses, trimmed
from devsim.acquire.sofa import read_sofa
from devsim.devices.device import Device, Response
from devsim.devices.folder import save_device
from devsim.devices.lookup import DeviceSpec, load_device
from devsim.errors import DevsimError
from devsim.files.audio_reader import ALL_CHANNELS, MEAN, AudioFile, find_audio, read_audio
from devsim.files.records import blamed_on
from devsim.files.writing import check_outside
from devsim.signal.response import ImpulseResponse, check_response_length
from devsim.stages.compressor import Compressor

MAX_UNTRIMMED_SECONDS = 60

_EARLY_SECONDS, _MOST_EARLY_SHARE = 0.025, 0.15
_STRETCH_SECONDS, _FEWEST_STRETCHES = 0.05, 5
_ONSET_SECONDS, _MOST_ONSET_SHARE, _VOICED = 0.002, 0.005, 0.33
_RISE, _MOST_REGAINED_SHARE = 2.0, 0.15

Angled = Sequence[tuple[Path, float | None]]  # files, with their azimuths

log = logging.getLogger(__name__)


def import_devices(
    path: str | Path,
    *,
    out: str | Path = "devsim-out",
    name: str | None = None,
    channel: str | None = None,
    angles: bool | None = None,
    receiver: int | None = None,
    elevation_deg: float | None = None,
    distance_m: float | None = None,
    compressor: Compressor | None = None,
    credit: str = "",
    licence: str = "",
    directions_from: DeviceSpec | None = None,
    force: bool = False,
) -> list[Device]:
    """Make devices from responses or curves, write each to ``out/<name>/``, and return them.

    Responses are trimmed, and scaled by one gain for each device.

    Args:
        path: An audio file, a SOFA file, a table of frequency and level, or a folder of audio files
            or of such tables. In a folder, files whose names differ only in an angle make one
            device, and every other file makes its own.
        out: The folder that gets each device's folder.
        name: The device's name, or the prefix of several. By default it comes from ``path``.
        channel: ``left``, ``right`` or a number from 1. Needed if a file's channels differ.
        angles: Whether the numbers in the names are angles. By default, if they look it.
        receiver: A SOFA file's receiver, from 1, which is the default.
        elevation_deg: The SOFA ring nearest this is taken. By default, 0.
        distance_m: The SOFA ring nearest this is taken. By default, the farthest.
        compressor: Given to every device. Without one they are linear.
        credit: Who measured the responses. By default, what a SOFA file says.
        licence: The terms that they come under. By default, what a SOFA file says.
        directions_from: A device, such as ``"S7"``, whose differences by angle a curve borrows.
        force: Import audio even if it looks like a recording, and not like a response.

    >>> devices = import_devices("micirp", out="devices", licence="CC BY-SA")
    """
    path, out = Path(path).expanduser(), Path(out).expanduser()
    name = None if name is None else given_name(name)
    if not path.exists():
        raise DevsimError(f"{path} does not exist. Check the path.")
    curves = _find_curves(path)
    if directions_from is not None and not curves:
        raise DevsimError(
            f"{path} is no table of frequency and level. Leave out `directions_from=`."
        )
    if path.suffix.lower() == ".sofa" and path.is_file():
        if channel is not None:
            raise DevsimError(f"{path} is a SOFA file. Use `receiver=` in place of `channel=`.")
        ring = read_sofa(path, 1 if receiver is None else receiver, elevation_deg or 0, distance_m)
        found = [replace(ring, name=name or name_from(path.stem))]
    elif (receiver, elevation_deg, distance_m) != (None, None, None):
        raise DevsimError(
            f"{path} is not a SOFA file, so `receiver=`, `elevation_deg=` and `distance_m=` do "
            "not apply. `channel=` picks a channel of an audio file."
        )
    else:
        if path.is_dir():
            check_outside(out, path)
        if curves:
            donor = None if directions_from is None else load_device(directions_from)
            found = _read_files(path, curves, name, angles, partial(_read_curves, donor=donor))
        else:
            files = find_audio(path) if path.is_dir() else [path.name]
            read = partial(_read_responses, channel=channel, force=force)
            found = _read_files(path, files, name, angles, read)

    devices = [
        replace(
            device,
            compressor=compressor,
            credit=credit or device.credit,
            licence=licence or device.licence,
        ).with_unit_gain()
        for device in found
    ]
    for device in devices:
        save_device(device, out)
    return devices


def one_channel(audio: AudioFile, channel: str | None) -> str:
    """Return the channel to read. Microphones are never mixed unless the user asks for it."""
    if audio.channels == 1:
        return MEAN
    if channel is not None:
        return channel
    if all((chunk == chunk[:, :1]).all() for chunk, _ in audio.chunks(1, channel=ALL_CHANNELS)):
        return "1"
    raise DevsimError(
        f"{audio.path} has {audio.channels} channels that differ, and a device is mono. Pick one "
        'with `channel="left"`, right or a number from 1.'
    )


def _find_curves(path: Path) -> list[str]:
    """Return the name of a table, or those in a folder that holds no audio."""
    if path.is_file():
        return [path.name] if path.suffix.lower() in CURVE_SUFFIXES else []
    if find_audio(path, quiet=True):
        return []
    names = (file.name for file in path.iterdir() if file.suffix.lower() in CURVE_SUFFIXES)
    return sorted(name for name in names if not name.lower().startswith((".", "readme", "licen")))


def _read_files(
    path: Path,
    files: Sequence[str],
    name: str | None,
    angles: bool | None,
    read: Callable[[Angled], tuple[Response, ...]],
) -> list[Device]:
    folder = path if path.is_dir() else path.parent
    if not files:
        raise DevsimError(
            f"{path} holds no audio files or curves. A SOFA file is given by its own path."
        )
    groups = group_by_angle(files, angles)
    limits.check_range(f"The number of devices in {path}", len(groups), 1, limits.MAX_DEVICES)
    most = max(len(group.files) for group in groups)
    limits.check_range(f"The number of angles in {path}", most, 1, limits.MAX_RESPONSES)
    if len(groups) == 1:
        names = [name or name_from(groups[0].title or folder.resolve().name)]
    else:
        names = distinct_names(f"{name or ''} {group.title}" for group in groups)
        log.info(
            "%s holds %d sets of responses that no angle in their names unites: one device each.",
            path,
            len(groups),
        )
    devices = []
    for title, group in zip(names, groups, strict=True):
        own = group.files
        responses = read([(folder / file, azimuth) for file, azimuth in own])
        first = own[0].name.encode(errors="replace").decode()  # a name may not be UTF-8
        origin = first if len(own) == 1 else f"{first} and {len(own) - 1} more"
        devices.append(Device(title, "measured", responses, description=f"Imported from {origin}."))
    return devices


def _read_curves(files: Angled, donor: Device | None) -> tuple[Response, ...]:
    if donor is None:
        return as_responses(
            [(curve_response(*read_curve(file)), az) for file, az in files], keep_noise=True
        )
    if len(files) > 1:
        raise DevsimError(f"{files[0][0].parent} has its own angles. Leave out `directions_from=`.")
    return as_responses(with_directions(*read_curve(files[0][0]), donor), keep_noise=True)


def _read_responses(files: Angled, channel: str | None, force: bool) -> tuple[Response, ...]:
    return as_responses([(_read_response(file, channel, force), az) for file, az in files])


def _read_response(path: Path, channel: str | None, force: bool) -> ImpulseResponse:
    with AudioFile(path) as audio:
        if audio.frames > MAX_UNTRIMMED_SECONDS * audio.rate:
            check_response_length(audio.frames, audio.rate, path)
        channel = one_channel(audio, channel)
    taps, rate = read_audio(path, channel=channel)
    with blamed_on(path):
        response = ImpulseResponse(taps, rate)
    check_response_length(len(trimmed(response).taps), rate, path)
    if not force and (_is_recording(response) or _is_voice(response)):
        raise DevsimError(
            f"{path} looks like a recording, not an impulse response: it does not start at once "
            "and die away. A recorded sweep is for `devsim devices measure`, and other audio for "
            "`devsim devices match`. To import it all the same, give `force=True`."
        )
    return response


def _is_recording(response: ImpulseResponse) -> bool:
    """Whether much energy comes well before the peak, or long after it without decaying.

    A room's response may hold most of its energy late, but then each stretch has less.
    """
    power, peak = np.square(response.taps, dtype=np.float64), response.peak
    power /= power.sum()
    early = power[: max(0, peak - round(_EARLY_SECONDS * response.rate))].sum()
    size = round(_STRETCH_SECONDS * response.rate)
    stretches = np.add.reduceat(power[peak:], np.arange(0, len(power) - peak, size))
    regained = np.sum(np.maximum(stretches - _RISE * np.minimum.accumulate(stretches), 0))
    steady = len(stretches) > _FEWEST_STRETCHES and np.median(stretches) > stretches[0] / _RISE
    return bool(early > _MOST_EARLY_SHARE or regained > _MOST_REGAINED_SHARE or steady)


def _is_voice(response: ImpulseResponse) -> bool:
    """Whether it swells to its peak and has a pitch, as a word does that dies away like a room."""
    power, peak, rate = np.square(response.taps, dtype=np.float64), response.peak, response.rate
    if power[: max(0, peak - round(_ONSET_SECONDS * rate))].sum() < _MOST_ONSET_SHARE * power.sum():
        return False
    profile = profile_of(response.taps[max(0, peak - rate // 8) : peak + rate // 4], rate, rate)
    return profile is not None and profile.voicing > _VOICED
