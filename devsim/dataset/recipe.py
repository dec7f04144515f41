"""``recipe.json``: all that, with the source and ``devices/``, decides a dataset's bytes."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from devsim.errors import DevsimError
from devsim.files.settings import read_settings
from devsim.version import __version__

DATASET_FORMAT = 1


@dataclass(frozen=True)
class Recipe:
    """How a dataset was made.

    ``source_level_dbfs`` is measured before ``options["gain_db"]``; it is None for a silent source
    and until audio has been rendered. ``devices`` maps each label to its device's fingerprint, or
    to None for real audio. ``split`` is None for ``generate``. ``notes`` are for whoever reports
    results on the dataset.
    """

    seed: int
    options: dict[str, Any]
    source_level_dbfs: float | None
    devices: dict[str, str | None]
    split: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    devsim_version: str = __version__

    @property
    def level_dbfs(self) -> float | None:
        """The level of the dataset's own A audio."""
        if self.source_level_dbfs is None:
            return None
        return self.source_level_dbfs + float(self.options["gain_db"])

    def as_json(self) -> str:
        """Return the file's text."""
        return json.dumps({"format": DATASET_FORMAT, **asdict(self)}, indent=2) + "\n"


def read_recipe(path: Path) -> Recipe:
    """Read a recipe, and refuse one from a newer format or from another program."""
    settings = read_settings(path, DATASET_FORMAT)
    del settings["format"]
    try:
        recipe = Recipe(**settings)
        _ = recipe.level_dbfs, recipe.options.keys(), recipe.devices.keys()
    except (TypeError, KeyError, ValueError, AttributeError) as error:
        raise DevsimError(f"{path} is damaged, or is not devsim's recipe ({error}).") from error
    return recipe
