"""Device names made from file names and labels."""

import re
import unicodedata
from collections.abc import Iterable

from devsim.devices.device import REAL_DEVICES

_LONGEST = 58  # leaves room for a number


def name_from(text: str) -> str:
    """Return a valid device name that resembles the text: ``B&O BM6`` gives ``b_o_bm6``."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    name = re.sub(r"[^a-z0-9]+", "_", plain).strip("_")[:_LONGEST] or "device"
    return f"s{name}" if name in REAL_DEVICES else name


def distinct_names(texts: Iterable[str]) -> list[str]:
    """Return a name for each text, with a number added where two would be the same."""
    names: dict[str, None] = {}
    for text in texts:
        name = base = name_from(text)
        number = 1
        while name in names:
            number += 1
            name = f"{base}_{number}"
        names[name] = None
    return list(names)
