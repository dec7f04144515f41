"""One location's recording: a variation on its scene, played in a simulated room."""

import threading

import numpy as np
import pyroomacoustics as pra
from numpy.random import Generator
from scipy import fft

from devsim.hashing import stable_hash
from devsim.signal.arrays import Samples, rms_dbfs
from devsim.source.sample import RATE
from devsim.source.sample.scenes import SCENES, STRAY_SOUNDS, Space
from devsim.source.sample.shapes import struck, white_noise

_POSITIONS = 2
_REFLECTION_ORDER = 4
_SOUND_SPREAD_DB = 4.0
_LEVEL_SPREAD_DB = 3.0
_STRAY_DB = -11.0
_RECORDER_NOISE_DB = -50.0
_HIGHEST_PEAK = 0.5  # leaves room for a device's resonances and make-up gain

_room_builder = threading.Lock()


def record_location(scene_name: str, location: str, seconds: int) -> Samples:
    """Return a continuous mono recording, which depends on the two names and the length alone."""
    rng = np.random.default_rng(stable_hash("sample", scene_name, location))
    scene, length = SCENES[scene_name], seconds * RATE
    stray = STRAY_SOUNDS[rng.integers(len(STRAY_SOUNDS))]
    tracks = np.zeros((_POSITIONS, length), np.float32)
    for index, (sound, level_db) in enumerate([*scene.sounds.items(), (stray, _STRAY_DB)]):
        level_db += rng.uniform(-_SOUND_SPREAD_DB, _SOUND_SPREAD_DB)
        tracks[index % _POSITIONS] += _at_level(sound(rng, length), level_db)
    # Circular on purpose: the reverberation has built up by the first sample.
    heard = sum(
        fft.rfft(track) * fft.rfft(response, length)
        for track, response in zip(tracks, _room_responses(rng, scene.space), strict=True)
    )
    recording = _at_level(fft.irfft(heard, length), 0)
    recording += _at_level(white_noise(rng, length), _RECORDER_NOISE_DB)
    level_dbfs = scene.level_dbfs + rng.uniform(-_LEVEL_SPREAD_DB, _LEVEL_SPREAD_DB)
    recording = _at_level(recording, level_dbfs)
    return recording * min(1.0, _HIGHEST_PEAK / float(np.abs(recording).max()))


def _at_level(samples: Samples, level_db: float) -> Samples:
    return samples * np.float32(10 ** ((level_db - rms_dbfs(samples)) / 20))


def _room_responses(rng: Generator, space: Space) -> list[Samples]:
    """Return a response of unit energy from each position: early reflections and a diffuse tail."""
    size = np.array(space.size_m) * rng.uniform(0.7, 1.3, 3)
    absorption = min(space.absorption * rng.uniform(0.7, 1.3), 0.95)
    surfaces = dict.fromkeys(("east", "west", "north", "south", "floor", "ceiling"), absorption)
    if space.open_sky:
        surfaces["ceiling"] = 1.0
    room = pra.ShoeBox(
        size, fs=RATE, materials=pra.make_materials(**surfaces), max_order=_REFLECTION_ORDER
    )
    microphone, *sources = (
        [*(size[:2] * rng.uniform(0.2, 0.8, 2)), rng.uniform(1, 1.5)] for _ in range(1 + _POSITIONS)
    )
    room.add_microphone(microphone)
    for position in sources:
        room.add_source(position)
    _compute_on_one_thread(room)
    # Indoors the tail carries as much as the early part; outdoors most of it escapes.
    tail_db = -15 if space.open_sky else 0
    decay_seconds = min(float(room.rt60_theory()), 2.5) / np.log(1000)
    responses = []
    for early in room.rir[0]:
        arrival = int(np.abs(early).argmax())
        tail = struck(white_noise(rng, round(7 * decay_seconds * RATE)), float(decay_seconds))
        response = np.zeros(max(len(early), arrival + len(tail)), np.float32)
        response[: len(early)] = _unit_energy(early)
        response[arrival : arrival + len(tail)] += _unit_energy(tail) * 10 ** (tail_db / 20)
        responses.append(_unit_energy(response))
    return responses


def _compute_on_one_thread(room: pra.ShoeBox) -> None:
    """The rounding of a response would otherwise depend on the machine's number of cores."""
    with _room_builder:
        threads = pra.constants.get("num_threads")
        pra.constants.set("num_threads", 1)
        try:
            room.compute_rir()
        finally:
            pra.constants.set("num_threads", threads)


def _unit_energy(taps: Samples) -> Samples:
    return np.asarray(taps / np.sqrt(np.sum(np.square(taps))), np.float32)
