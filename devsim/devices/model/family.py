"""Drawing one design. The ranges that all kinds share are here."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from devsim.devices.model.design import Design
from devsim.devices.model.dice import Dice, Span
from devsim.devices.model.kinds import Kind
from devsim.devices.model.parts import BandEdge, Reflector, Resonance
from devsim.signal.compressor import Compressor

REFERENCE_DBFS = -24.0

_REFLECTORS = 3


def draw_design(kind: Kind, dice: Dice) -> Design:
    """Return the design of this kind that the dice give."""
    return Design(
        kind.name,
        roll_off=BandEdge(
            dice.log_uniform("roll-off", kind.roll_off_hz),
            dice.whole("roll-off order", kind.roll_off_order),
            dice.uniform("roll-off depth", (25, 45)),
            lower=True,
        ),
        band_limit=BandEdge(
            dice.log_uniform("band limit", kind.band_limit_hz),
            dice.whole("band limit order", (6, 10)),
            dice.uniform("band limit depth", kind.band_limit_depth_db),
        ),
        port=Resonance(
            dice.log_uniform("port", kind.port_hz),
            dice.log_uniform("port q", (0.8, 2)),
            dice.uniform("port gain", kind.port_db),
        ),
        equalisation=(
            BandEdge(dice.log_uniform("tilt", (450, 800)), 1, -dice.uniform("rise", kind.tilt_db)),
            *_ripple(dice.part("broad"), 6, (100, 10_000), (1, 3), kind.ripple_db / 2),
            *_ripple(dice.part("fine"), 28, (400, 16_000), (6, 16), kind.ripple_db),
        ),
        reflectors=tuple(_reflector(dice.part("reflector", n)) for n in range(_REFLECTORS)),
        radius_metres=dice.uniform("radius", (0.034, 0.048)),
        port_azimuth_deg=dice.uniform("port azimuth", (-15, 15)),
        compressor=_compressor(kind, dice.part("compressor")),
    )


def _ripple(dice: Dice, count: int, hz: Span, q: Span, height_db: float) -> Iterator[Resonance]:
    """Yield a peak or a notch in each of ``count`` equal stretches of the log frequency axis."""
    for n, stretch in enumerate(pairwise(np.geomspace(*hz, count + 1).tolist())):
        yield Resonance(
            dice.part(n).log_uniform("frequency", stretch),
            dice.part(n).log_uniform("q", q),
            dice.part(n).uniform("gain", (-height_db, height_db)),
        )


def _reflector(dice: Dice) -> Reflector:
    return Reflector(
        dice.log_uniform("distance", (0.05, 0.5)),
        dice.uniform("azimuth", (0, 360)),
        dice.uniform("strength", (0.08, 0.25)),
        dice.log_uniform("size", (500, 2000)),
    )


def _compressor(kind: Kind, dice: Dice) -> Compressor:
    threshold_db = round(dice.uniform("threshold", kind.threshold_db), 1)
    ratio = round(dice.log_uniform("ratio", kind.ratio), 2)
    lost_db = (REFERENCE_DBFS - threshold_db) * (1 - 1 / ratio)
    return Compressor(
        threshold_db,
        ratio,
        knee_db=round(dice.uniform("knee", (2, 12)), 1),
        attack_ms=round(dice.log_uniform("attack", kind.attack_ms), 1),
        release_ms=round(dice.log_uniform("release", kind.release_ms)),
        makeup_db=round(lost_db + dice.uniform("trim", kind.trim_db), 1),
        reference_dbfs=REFERENCE_DBFS,
    )
