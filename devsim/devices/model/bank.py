"""The built-in devices: fixed draws from the model."""

from pathlib import Path

from devsim.devices.device import Device
from devsim.devices.folder import save_device
from devsim.devices.lookup import BANK
from devsim.devices.model.dice import Dice
from devsim.devices.model.family import draw_design
from devsim.devices.model.kinds import DYNAMIC, PHONE, RIBBON, VOICE
from devsim.devices.model.synthesis import synthesise

# Each is the first draw that lies 4 dB or more from those above it, and whose angles differ by
# 12 to 18 dB at 8 kHz. A stand-in must also reach 12.5 kHz within 6 dB, as today's phones do.
_DRAWS = {
    "s1": (PHONE, 0),
    "s2": (DYNAMIC, 0),
    "s3": (VOICE, 0),
    "s4": (PHONE, 0),
    "s5": (RIBBON, 0),
    "s6": (DYNAMIC, 0),
    "s7": (PHONE, 0),
    "s8": (RIBBON, 0),
    "s9": (VOICE, 0),
    "s10": (PHONE, 4),
    "s11": (DYNAMIC, 0),
    "sb": (PHONE, 16),
    "sc": (PHONE, 2),
    "sd": (PHONE, 3),
}


def stand_in(name: str) -> Device:
    """Return ``sb``, ``sc`` or ``sd``, which take the places of TAU's real B, C and D."""
    return _modelled(name)


def regenerate_bank(out: str | Path) -> list[Path]:
    """Make S1 to S11 from the model, write them under ``out``, and return their folders."""
    return [save_device(_modelled(name), out) for name in BANK]


def _modelled(name: str) -> Device:
    kind, draw = _DRAWS[name]
    return synthesise(name, draw_design(kind, Dice("built-in", name, draw)))
