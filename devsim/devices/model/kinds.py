"""The kinds of modelled device, and the ranges that set them apart.

The ranges were tuned on ESC-10 and on half of MicIRP: see ``benchmarks/tuning.py``.
"""

from dataclasses import dataclass, replace

from devsim.devices.model.dice import Span


@dataclass(frozen=True)
class Kind:
    """One sort of hardware. Orders count 6 dB per octave.

    ``tilt_db`` is the treble's level over the bass's, and ``ripple_db`` the height of the largest
    peak or notch. ``trim_db`` is the compressor's net gain at the reference level.
    """

    name: str
    roll_off_hz: Span
    roll_off_order: tuple[int, int]
    band_limit_hz: Span
    band_limit_depth_db: Span
    port_hz: Span
    port_db: Span
    tilt_db: Span
    ripple_db: float
    threshold_db: Span
    ratio: Span
    attack_ms: Span
    release_ms: Span
    trim_db: Span


PHONE = Kind(
    "phone",
    roll_off_hz=(40, 250),
    roll_off_order=(1, 4),
    band_limit_hz=(9000, 19_000),
    band_limit_depth_db=(32, 48),
    port_hz=(5000, 14_000),
    port_db=(2, 12),
    tilt_db=(-4, 4),
    ripple_db=3.5,
    threshold_db=(-37, -31),
    ratio=(1.8, 4),
    attack_ms=(0.5, 3),
    release_ms=(60, 600),
    trim_db=(-3, 2),
)
VOICE = Kind(
    "voice recorder",
    roll_off_hz=(110, 380),
    roll_off_order=(2, 4),
    band_limit_hz=(3600, 6200),
    band_limit_depth_db=(40, 58),
    port_hz=(1800, 4000),
    port_db=(3, 8),
    tilt_db=(-5, 4),
    ripple_db=6,
    threshold_db=(-38, -33),
    ratio=(2, 3.5),
    attack_ms=(1, 5),
    release_ms=(100, 1000),
    trim_db=(-3, 2),
)
DYNAMIC = Kind(
    "moving-coil microphone",
    roll_off_hz=(60, 250),
    roll_off_order=(1, 3),
    band_limit_hz=(5800, 7800),
    band_limit_depth_db=(40, 58),
    port_hz=(2500, 5700),
    port_db=(3, 8),
    tilt_db=(0, 7),
    ripple_db=5.5,
    threshold_db=(-44, -36),
    ratio=(1.2, 1.5),
    attack_ms=(1, 6),
    release_ms=(50, 400),
    trim_db=(0, 4.5),
)
RIBBON = replace(DYNAMIC, name="ribbon microphone", roll_off_hz=(35, 130), roll_off_order=(1, 2))

# New devices take their kinds in turn, so that even a few cover the family.
ROTATION = (PHONE, DYNAMIC, RIBBON, VOICE, DYNAMIC, PHONE, RIBBON, DYNAMIC)
