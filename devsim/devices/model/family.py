"""The kinds of modelled device, the range of each number, and the drawing of one design."""

from dataclasses import dataclass

from devsim.devices.model.design import Design
from devsim.devices.model.dice import Dice, Span
from devsim.devices.model.parts import BandEdge, Reflector, Resonance
from devsim.signal.compressor import Compressor

REFERENCE_DBFS = -24.0


@dataclass(frozen=True)
class Kind:
    """The ranges that set one sort of hardware apart. Frequencies are drawn on a log axis."""

    name: str
    roll_off_hz: Span
    roll_off_order: tuple[int, int]
    band_limit_hz: Span
    band_limit_order: tuple[int, int]
    band_limit_depth_db: Span
    port_hz: Span
    port_db: Span
    tilt_db: Span
    ratio: Span


PHONE = Kind(
    "phone",
    (60, 300),
    (1, 4),
    (11e3, 19e3),
    (4, 10),
    (30, 60),
    (6e3, 14e3),
    (2, 12),
    (-4, 6),
    (1.8, 4),
)
VOICE = Kind(
    "voice recorder",
    (100, 500),
    (2, 4),
    (4e3, 9e3),
    (4, 10),
    (30, 55),
    (2e3, 6e3),
    (2, 9),
    (-4, 10),
    (1.5, 3),
)
DYNAMIC = Kind(
    "moving-coil microphone",
    (30, 300),
    (1, 3),
    (6e3, 10e3),
    (5, 10),
    (28, 48),
    (3e3, 7e3),
    (2, 9),
    (-2, 10),
    (1.3, 2),
)

ROTATION = (PHONE, DYNAMIC, VOICE, DYNAMIC)

_RIPPLES = 10


def draw_design(kind: Kind, dice: Dice) -> Design:
    """Return the design of this kind that the dice give."""
    return Design(
        kind.name,
        roll_off=BandEdge(
            dice.log_uniform("roll-off", kind.roll_off_hz),
            dice.whole("roll-off order", kind.roll_off_order),
            dice.uniform("roll-off depth", (30, 60)),
            lower=True,
        ),
        band_limit=BandEdge(
            dice.log_uniform("band limit", kind.band_limit_hz),
            dice.whole("band limit order", kind.band_limit_order),
            dice.uniform("band limit depth", kind.band_limit_depth_db),
        ),
        port=Resonance(
            dice.log_uniform("port", kind.port_hz),
            dice.log_uniform("port q", (0.8, 2.5)),
            dice.uniform("port gain", kind.port_db),
        ),
        equalisation=(
            BandEdge(dice.log_uniform("tilt", (400, 1500)), 1, -dice.uniform("rise", kind.tilt_db)),
            *(_ripple(dice.part("ripple", n), n) for n in range(_RIPPLES)),
        ),
        reflectors=tuple(_reflector(dice.part("reflector", n)) for n in range(3)),
        radius_metres=dice.uniform("radius", (0.03, 0.045)),
        port_azimuth_deg=dice.uniform("port azimuth", (-15, 15)),
        compressor=_compressor(kind, dice.part("compressor")),
    )


def _ripple(dice: Dice, n: int) -> Resonance:
    low = 100 * 160 ** (n / _RIPPLES)
    return Resonance(
        dice.log_uniform("frequency", (low, low * 160 ** (1 / _RIPPLES))),
        dice.log_uniform("q", (1.5, 5)),
        dice.uniform("gain", (-6, 6)),
    )


def _reflector(dice: Dice) -> Reflector:
    return Reflector(
        dice.log_uniform("distance", (0.05, 0.5)),
        dice.uniform("azimuth", (0, 360)),
        dice.uniform("strength", (0.03, 0.15)),
        dice.log_uniform("size", (800, 3000)),
    )


def _compressor(kind: Kind, dice: Dice) -> Compressor:
    return Compressor(
        threshold_db=round(dice.uniform("threshold", (-40, -33)), 1),
        ratio=round(dice.log_uniform("ratio", kind.ratio), 1),
        knee_db=round(dice.uniform("knee", (2, 12)), 1),
        attack_ms=round(dice.log_uniform("attack", (1, 10)), 1),
        release_ms=round(dice.log_uniform("release", (80, 1000))),
        makeup_db=round(dice.uniform("make-up", (0, 3)), 1),
        reference_dbfs=REFERENCE_DBFS,
    )
