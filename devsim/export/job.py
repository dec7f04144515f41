"""What every format's ``write_split`` is told, beside its examples."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    """``folder`` is where to write, and ``advance`` takes each count of finished clips."""

    folder: Path
    shard_bytes: int
    jobs: int | None
    advance: Callable[[int], None]
