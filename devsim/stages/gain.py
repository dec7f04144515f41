"""Sensitivity, and how it differs from one location to the next."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from devsim.limits import MAX_GAIN_DB
from devsim.signal.arrays import Samples
from devsim.stages.stage import ClipContext, Processor, Stage


@dataclass(frozen=True)
class Gain(Stage):
    """A gain of ``db``, plus one normal draw for each location with a deviation of ``spread_db``.

    Draws stay within 2.5 deviations. All clips of a location get the same gain.
    """

    table: ClassVar[str] = "gain"

    db: float
    spread_db: float = 0.0

    def __post_init__(self) -> None:
        self._check(db=(-MAX_GAIN_DB, MAX_GAIN_DB), spread_db=(0, 20))

    def start(self, context: ClipContext) -> Processor:
        return _Amplifier(self.db + context.location_draw_db(self.spread_db, self.table))

    def varies_by_location(self) -> bool:
        return True

    def describe(self) -> str:
        spread = f", with a spread of {self.spread_db:g} dB over locations"
        return f"{self.db:+g} dB{spread if self.spread_db else ''}"


class _Amplifier(Processor):
    def __init__(self, gain_db: float) -> None:
        self._gain_db = gain_db

    def process(self, chunk: Samples, last: bool) -> Samples:
        chunk *= np.float32(10 ** (self._gain_db / 20))
        return chunk

    def statistics(self) -> dict[str, float]:
        return {"gain_db": self._gain_db}
