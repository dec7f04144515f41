"""Limits on size. Each lies above real use; input past one is refused before any work."""

from devsim.errors import DevsimError

MIN_RATE = 1_000
MAX_RATE = 384_000
MAX_CHANNELS = 64
MAX_CLIP_HOURS = 24
MAX_SAMPLE_VALUE = 1e6
MAX_RESPONSE_SECONDS = 5
MAX_RESPONSES = 1_024
MAX_DEVICES = 1_000
MAX_ROWS = 5_000_000
MAX_GAIN_DB = 120
MAX_CLIPPED_SHARE = 1e-4
MAX_TABLE_BYTES = 1 << 30
MAX_SETTINGS_BYTES = 16 << 20


def check_range(name: str, value: float, low: float, high: float) -> None:
    """Refuse a value outside ``low`` to ``high``, or one that is not a number."""
    if not low <= value <= high:
        raise DevsimError(f"{name} is {value}; it must be from {low:,.10g} to {high:,.10g}.")


def check_rate(rate: float, name: str = "The sample rate") -> None:
    """Refuse a sample rate that is fractional or outside the supported range."""
    check_range(name, rate, MIN_RATE, MAX_RATE)
    if rate != int(rate):
        raise DevsimError(f"{name} is {rate}; it must be a whole number of hertz.")
