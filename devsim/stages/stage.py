"""What every stage of a device is: settings that start a processor for each clip.

Audio is mono float32 with full scale at 1. A key that ends in ``_dbfs`` is a level, and moves
with the corpus. One that ends in ``_db`` is a ratio, and does not.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from numbers import Real
from statistics import NormalDist
from typing import ClassVar, NamedTuple, Self

from devsim.errors import DevsimError
from devsim.hashing import canonical, stable_hash
from devsim.limits import check_range
from devsim.signal.arrays import Samples

LEVEL_RANGE_DBFS = (-200.0, 40.0)
FIRST_CHUNK_SECONDS = 6

_NORMAL = NormalDist()
_TAIL = _NORMAL.cdf(-2.5)


class ClipContext(NamedTuple):
    """One channel of one clip on one device: all that a stage's chance may depend on.

    ``rate`` is in hertz, ``seed`` is the user's and ``device`` is the device's name. ``key``
    identifies the clip, and two clips never share one.
    """

    rate: int
    seed: int
    device: str
    location: str
    key: str
    channel: int = 0

    def clip_hash(self, *purpose: object) -> int:
        """Return a uniform 64-bit number for this clip. Name the channel if channels differ."""
        return stable_hash("clip", self.seed, self.device, self.key, *purpose)

    def location_hash(self, *purpose: object) -> int:
        """Return a uniform 64-bit number that all clips of this location share."""
        return stable_hash("location", self.seed, self.device, self.location, *purpose)

    def location_draw_db(self, spread_db: float, *purpose: object) -> float:
        """Return this location's normal draw, which stays within 2.5 times ``spread_db``."""
        quantile = _TAIL + (1 - 2 * _TAIL) * self.location_hash(*purpose) / 2**64
        # Rounded, so that the last bit of another C library does not reach the audio.
        return round(spread_db * _NORMAL.inv_cdf(quantile), 2)


class Processor(ABC):
    """One stage's work on one channel of one clip, a chunk at a time.

    The first chunk holds ``FIRST_CHUNK_SECONDS`` or more, unless the clip is shorter, so a stage
    may settle on its start. Beyond that, how the audio is cut into chunks changes no byte.
    """

    @abstractmethod
    def process(self, chunk: Samples, last: bool) -> Samples:
        """Return the output that this chunk completes.

        ``chunk`` is contiguous and may be empty. It may be overwritten and returned, but is not
        kept. Samples may be held back, but by ``last`` as many have come out as went in, each
        at its own position.
        """

    def statistics(self) -> dict[str, float]:
        """Return what happened to the clip, for its provenance. Ask after the last chunk."""
        return {}


@dataclass(frozen=True)
class Stage(ABC):
    """The base of frozen dataclasses whose fields are the keys of a table in device.toml.

    ``table`` names that table, and the field of ``Device`` that holds the stage. A field that is
    None is a key that is left out. The table must give the ``required_keys`` despite their
    defaults. A stage that never uses the clip's key may unset ``is_random``, to save computing one.
    One that ``holds_gil`` takes it so often that several threads are slower than one.
    """

    table: ClassVar[str]
    required_keys: ClassVar[tuple[str, ...]] = ()
    is_random: ClassVar[bool] = True
    holds_gil: ClassVar[bool] = False

    @abstractmethod
    def start(self, context: ClipContext) -> Processor:
        """Return a new processor for one channel of one clip."""

    @abstractmethod
    def describe(self) -> str:
        """Return one line on what the stage does, with its figures."""

    def varies_by_location(self) -> bool:
        """Return whether a clip's audio may change with its location."""
        return False

    def heading(self) -> str:
        """Return what the stage is called in a description."""
        return self.table.capitalize()

    def libraries(self) -> dict[str, str]:
        """Return the versions of the outside code that shapes this stage's audio, by name."""
        return {}

    def canonical(self) -> str:
        """Return the stage's text in a fingerprint. A key added with a default changes none."""
        keys = (field.name for field in fields(self) if getattr(self, field.name) != field.default)
        return canonical(self.table, self, " ".join(sorted(keys)))

    def reference(self, device_reference_dbfs: float | None) -> float | None:
        """Return the corpus level that the stage's levels were set for, or None if absolute."""
        return device_reference_dbfs

    def calibrated(
        self,
        level_dbfs: float | None,
        calibration_db: float | None = None,
        device_reference_dbfs: float | None = None,
    ) -> Self:
        """Return the stage with its levels moved for a corpus at ``level_dbfs``.

        The shift is (level - reference) in whole dB, or ``calibration_db`` if that is given.
        """
        if calibration_db is None:
            reference_dbfs = self.reference(device_reference_dbfs)
            if level_dbfs is None or reference_dbfs is None:
                return self
            calibration_db = round(level_dbfs - reference_dbfs)
        return self.shifted(calibration_db)

    def shifted(self, shift_db: float) -> Self:
        """Return the stage for a corpus that is ``shift_db`` louder than the reference."""
        # A copy is not checked again: the ranges are for what users type.
        moved = copy.copy(self)
        for field in fields(self):
            if field.name.endswith("_dbfs") and (level := getattr(self, field.name)) is not None:
                object.__setattr__(moved, field.name, level + shift_db)
        return moved

    def _check(self, **ranges: tuple[float, float]) -> None:
        """Refuse a key that is outside its range, and store it as a float. None passes."""
        for key, span in ranges.items():
            if (value := getattr(self, key)) is not None:
                object.__setattr__(self, key, self._number(key, value, span))

    def _number(self, key: str, value: object, span: tuple[float, float]) -> float:
        subject = f"`{key}` in [{self.table}]"
        if isinstance(value, bool) or not isinstance(value, Real):
            raise DevsimError(f"{subject} is {value!r}; it must be a number.")
        check_range(subject, float(value), *span)
        return float(value)
