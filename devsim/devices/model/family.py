"""Drawing one design. The ranges that all kinds share are here."""

from devsim.devices.model.design import Design
from devsim.devices.model.dice import Dice
from devsim.devices.model.kinds import Kind
from devsim.devices.model.parts import BandEdge, Reflector, Resonance
from devsim.signal.compressor import Compressor

REFERENCE_DBFS = -24.0

_RIPPLES = 12
_RIPPLE_HZ = (130, 13_000)
_REFLECTORS = 3


def draw_design(kind: Kind, dice: Dice) -> Design:
    """Return the design of this kind that the dice give."""
    tilt = BandEdge(dice.log_uniform("tilt", (450, 800)), 1, -dice.uniform("rise", kind.tilt_db))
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
        equalisation=(tilt, *(_ripple(kind, dice.part("ripple", n), n) for n in range(_RIPPLES))),
        reflectors=tuple(_reflector(dice.part("reflector", n)) for n in range(_REFLECTORS)),
        radius_metres=dice.uniform("radius", (0.034, 0.048)),
        port_azimuth_deg=dice.uniform("port azimuth", (-15, 15)),
        compressor=_compressor(kind, dice.part("compressor")),
    )


def _ripple(kind: Kind, dice: Dice, n: int) -> Resonance:
    """A peak or notch in the nth of equal stretches of the log frequency axis."""
    low, high = _RIPPLE_HZ
    step = (high / low) ** (1 / _RIPPLES)
    return Resonance(
        dice.log_uniform("frequency", (low * step**n, low * step ** (n + 1))),
        dice.log_uniform("q", (1.5, 6)),
        dice.uniform("gain", (-kind.ripple_db, kind.ripple_db)),
    )


def _reflector(dice: Dice) -> Reflector:
    return Reflector(
        dice.log_uniform("distance", (0.05, 0.5)),
        dice.uniform("azimuth", (0, 360)),
        dice.uniform("strength", (0.03, 0.15)),
        dice.log_uniform("size", (800, 3000)),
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
