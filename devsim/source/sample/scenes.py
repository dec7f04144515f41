"""What each of TAU's ten scenes typically holds. Related scenes share sounds, as real ones do."""

from collections.abc import Callable
from typing import NamedTuple

from numpy.random import Generator

from devsim.signal.arrays import Samples
from devsim.source.sample import sounds as s

Sound = Callable[[Generator, int], Samples]


class Space(NamedTuple):
    """A box. ``absorption`` is the share of energy that its surfaces take; the sky takes all."""

    size_m: tuple[float, float, float]
    absorption: float
    open_sky: bool = False


class Scene(NamedTuple):
    """A typical location: its level, its space, and its sounds with their levels in dB."""

    level_dbfs: float
    space: Space
    sounds: dict[Sound, float]


_HALL = Space((40, 25, 9), 0.25)
_ARCADE = Space((30, 12, 6), 0.25)
_PLATFORM = Space((60, 10, 5), 0.15)
_CABIN = Space((12, 2.6, 2.3), 0.35)
_STREET = Space((60, 14, 15), 0.3, open_sky=True)
_SQUARE = Space((60, 50, 15), 0.4, open_sky=True)
_FIELD = Space((90, 90, 15), 0.85, open_sky=True)

SCENES = {
    "airport": Scene(-28, _HALL, {s.ventilation: 0, s.voices: -2, s.chime: -8, s.footsteps: -11}),
    "bus": Scene(-22, _CABIN, {s.engine: 0, s.rumble: -2, s.doors: -15, s.voices: -12}),
    "metro": Scene(-22, _CABIN, {s.rumble: 0, s.ventilation: -3, s.motor: -10, s.brakes: -17}),
    "metro_station": Scene(
        -25, _PLATFORM, {s.rumble: 0, s.brakes: -12, s.footsteps: -9, s.chime: -11}
    ),
    "park": Scene(-35, _FIELD, {s.wind: 0, s.birds: -2, s.rumble: -2, s.voices: -12}),
    "public_square": Scene(
        -30, _SQUARE, {s.voices: 0, s.fountain: -4, s.traffic: -3, s.bell: -8}
    ),
    "shopping_mall": Scene(
        -27, _ARCADE, {s.voices: 0, s.ventilation: -3, s.music: -5, s.footsteps: -12}
    ),
    "street_pedestrian": Scene(
        -28, _STREET, {s.voices: 0, s.footsteps: -6, s.rumble: -3, s.wind: -9}
    ),
    "street_traffic": Scene(-23, _STREET, {s.traffic: 0, s.engine: -6, s.rumble: -4, s.horn: -14}),
    "tram": Scene(-24, _CABIN, {s.rumble: 0, s.rails: -7, s.motor: -11, s.voices: -11}),
}  # fmt: skip

# Heard anywhere, so that no one sound gives a scene away.
STRAY_SOUNDS: tuple[Sound, ...] = (
    *(s.voices, s.footsteps, s.music, s.traffic, s.ventilation, s.engine, s.doors, s.birds),
)
