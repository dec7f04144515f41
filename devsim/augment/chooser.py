"""Which device and response a clip gets. Both transforms choose here."""

from pathlib import Path
from typing import NamedTuple

from devsim.augment.arguments import plain
from devsim.augment.stream import Stream
from devsim.devices.lookup import DeviceSpecs, load_devices
from devsim.errors import DevsimError
from devsim.hashing import checked_seed
from devsim.limits import MAX_GAIN_DB, check_range

_CHANCES = 1 << 24
_LEVEL_RANGE_DBFS = (-200.0, 20.0)


class Choice(NamedTuple):
    """A device's name, and an index into its ``responses``."""

    device: str
    response: int


class Chooser:
    """Devices by name, the level that calibrates them, and seeded draws among them."""

    def __init__(
        self,
        devices: DeviceSpecs,
        p: float,
        seed: int,
        source: str | Path | None,
        level_dbfs: float | None,
        calibration_db: float | None,
    ) -> None:
        check_range("p", p, 0, 1)
        self.devices = {device.name: device for device in load_devices(devices)}
        if not self.devices:
            raise DevsimError('The list of devices is empty. Give some, such as "S1-S3".')
        self.p = p
        self.stream = Stream(checked_seed(seed))
        self.level_dbfs = self._level(source, level_dbfs, calibration_db)
        self.calibration_db = calibration_db
        self._names = sorted(self.devices)

    def choose(self, location: str | None = None, key: object = None) -> Choice | None:
        """Draw a device and one of its responses, or None to leave the clip as it is."""
        rest, chance = divmod(self.stream.draw(plain(key)), _CHANCES)
        if chance >= self.p * _CHANCES:
            return None
        rest, index = divmod(rest, len(self._names))
        device = self.devices[self._names[index]]
        if location is None:
            return Choice(device.name, rest % len(device.responses))
        return Choice(device.name, device.response_index(plain(location), self.stream.seed))

    def _level(
        self, source: str | Path | None, level_dbfs: float | None, calibration_db: float | None
    ) -> float | None:
        if source is not None and level_dbfs is not None:
            raise DevsimError(
                "Give source= or level_dbfs=, not both: each sets the corpus's level."
            )
        if calibration_db is not None:
            check_range("calibration_db", calibration_db, -MAX_GAIN_DB, MAX_GAIN_DB)
        if source is not None:
            from devsim.source.corpus import open_source

            level_dbfs = open_source(source).level_dbfs
        compressors = (device.compressor for device in self.devices.values())
        if level_dbfs is not None:
            check_range("level_dbfs", level_dbfs, *_LEVEL_RANGE_DBFS)
        elif calibration_db is None and any(
            c and c.reference_dbfs is not None for c in compressors
        ):
            cause = f"{source} has no audio to measure" if source else "it was not given"
            raise DevsimError(
                f"The devices' compressors are set by your corpus's level, and {cause}. Give "
                "source=FOLDER, or level_dbfs= (the median clip's RMS), or calibration_db=0 to "
                "use their thresholds as stored."
            )
        return level_dbfs
