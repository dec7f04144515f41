"""A protocol: the design of a dataset, read from TOML."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from devsim.errors import DevsimError
from devsim.files.records import read_record, stored_fields
from devsim.files.writing import packaged_folder
from devsim.limits import MAX_CHANNELS, MAX_ROWS, check_range, check_rate

PROTOCOL_FORMAT = 1
ALL = "all"
SPLITS = ("train", "test", "unused")

_FIRST_KEYS = "name groups source_clips same_segments keep_folds blind rate channels labels"
_FIRST_GROUP_KEYS = "devices train test unused unseen balance_train"


@dataclass(frozen=True)
class Group:
    """Devices that get the same counts. A count is a number of clips per device, or ``all``."""

    devices: list[str]
    train: int | str = 0
    test: int | str = 0
    unused: int | str = 0
    unseen: bool = False
    balance_train: bool = True

    def __post_init__(self) -> None:
        if not self.devices:
            raise DevsimError("A [[groups]] table has no `devices`.")
        for split in SPLITS:
            count = getattr(self, split)
            if count != ALL and not (type(count) is int and 0 <= count <= MAX_ROWS):
                raise DevsimError(
                    f'`{split}` is {count!r}; give "{ALL}", or a whole number up to {MAX_ROWS:,}.'
                )
        if not (self.train or self.test or self.unused):
            raise DevsimError(f"The group of {self.devices[0]} has no `train` or `test` clips.")
        if self.unseen and self.train:
            raise DevsimError(f"The group of {self.devices[0]} is `unseen` but has `train` clips.")


@dataclass(frozen=True)
class Protocol:
    """The keys are explained in the comments of the built-in protocols, in ``manifests/``."""

    name: str
    groups: list[Group]
    source_clips: int | None = None
    same_segments: bool = False
    keep_folds: bool = False
    blind: bool = False
    rate: int | None = None
    channels: int = 1
    labels: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.groups:
            raise DevsimError("The file has no [[groups]].")
        if self.source_clips is not None:
            check_range("`source_clips`", self.source_clips, 1, MAX_ROWS)
        if self.rate is not None:
            check_rate(self.rate, "`rate`")
        check_range("`channels`", self.channels, 1, MAX_CHANNELS)
        if self.blind and (self.trains or any(group.unused for group in self.groups)):
            raise DevsimError("A `blind` set has no labels, so it can have only `test` clips.")
        if self.keep_folds and any((g.train, g.test) != (ALL, ALL) for g in self.groups):
            raise DevsimError(f'With `keep_folds`, every `train` and `test` must be "{ALL}".')

    @property
    def trains(self) -> bool:
        """Whether the dataset has a training list."""
        return any(group.train for group in self.groups)

    def stored(self) -> dict[str, Any]:
        """Return the keys that a recipe holds, and that a rerun must match."""
        groups = [stored_fields(group, _FIRST_GROUP_KEYS) for group in self.groups]
        return stored_fields(self, _FIRST_KEYS) | {"groups": groups}


def protocol_path(protocol: str | Path) -> Path:
    """Return the file of a built-in protocol's name, or a user's own file."""
    built_in = {path.stem: path for path in packaged_folder("manifests").glob("*.toml")}
    path = built_in.get(str(protocol).lower(), Path(protocol).expanduser())
    if not path.is_file():
        raise DevsimError(
            f"Unknown protocol {str(protocol)!r}. Give {', '.join(sorted(built_in))}, or a TOML "
            f"file like those in {packaged_folder('manifests')}."
        )
    return path


def read_protocol(protocol: str | Path) -> Protocol:
    """Read a built-in protocol by name, or a user's own file."""
    return read_record(protocol_path(protocol), Protocol, PROTOCOL_FORMAT)
