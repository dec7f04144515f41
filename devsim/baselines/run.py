"""A trained model's folder: what it holds, and predicting with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from devsim.baselines.examples import Fitted
from devsim.baselines.extraction import file_features, inspect_files
from devsim.baselines.learning import predict
from devsim.baselines.models import FrontEnd, front_end_of, model_name
from devsim.baselines.precision import PRECISIONS, Weights, read_weights, widened
from devsim.baselines.results_folder import damage_blamed_on, read_record
from devsim.errors import DevsimError
from devsim.signal.arrays import Floats

RUN_FILE = "run.json"
HISTORY_FILE = "history.csv"
OPENL3_FILE = "openl3.safetensors"
WEIGHTS_FILES = {precision: f"weights-{precision}.safetensors" for precision in PRECISIONS}

_PROBE_TOLERANCE = 0.01


class Count(NamedTuple):
    """How many values some weights have, how many are not zero, and the bytes of those."""

    parameters: int
    nonzero: int
    bytes: int


@dataclass(frozen=True)
class Run:
    """A finished run.

    ``locations`` are all that it trained or validated on. ``devices`` maps each device that it
    heard to its fingerprint, or to None for audio that devsim did not simulate. ``embedding`` is
    the size of its frozen front end, or None if a hook does not tell. ``notes`` are its dataset's.
    """

    folder: Path
    model: str
    fold: int
    dataset: Path
    classes: tuple[str, ...]
    locations: frozenset[str]
    devices: dict[str, str | None]
    level_dbfs: float | None
    sample_rate: int
    clips: int
    block_frames: int
    kept_epoch: int | None
    validation_accuracy: float | None
    parameters: tuple[str, ...]
    embedding: Count | None
    probe: tuple[float, ...]
    notes: tuple[str, ...]

    def predict(
        self, paths: Sequence[Path], *, weights: str = "float32", jobs: int | None = None
    ) -> Floats:
        """Return audio files' class probabilities, shaped (clips, classes)."""
        fitted = Fitted(widened(self.stored_weights(weights)), self.parameters, self.block_frames)
        if not paths:
            return np.zeros((0, len(self.classes)))
        files = inspect_files(list(map(Path, paths)), jobs)
        with file_features(self._front_end, files, jobs) as features:
            return predict(self.model, fitted, len(self.classes), features)

    def stored_weights(self, precision: str) -> Weights:
        """Return the weights as their file of that precision holds them."""
        if precision not in WEIGHTS_FILES:
            raise DevsimError(f"--weights is {precision!r}; give one of {', '.join(PRECISIONS)}.")
        path = self.folder / WEIGHTS_FILES[precision]
        if not path.is_file():
            raise DevsimError(f"{path} is missing. Run the `devsim train` command again.")
        weights = read_weights(path)
        if not weights.keys() >= {*self.parameters, "mean", "deviation"}:
            raise DevsimError(f"{path} belongs to another model. Delete it, and train again.")
        return weights

    @cached_property
    def _front_end(self) -> FrontEnd:
        name = model_name(self.model)
        front_end = front_end_of(name, self.sample_rate, self.folder / OPENL3_FILE)
        tolerance = _PROBE_TOLERANCE * max(map(abs, self.probe), default=0)
        if len(front_end.probe) != len(self.probe) or not all(
            math.isclose(now, then, abs_tol=tolerance)
            for now, then in zip(front_end.probe, self.probe, strict=True)
        ):
            raise DevsimError(
                f"{name} no longer gives the features that {self.folder} was trained on. Restore "
                "its code and weights, or train again. Its features must not be random."
            )
        return front_end


def open_run(path: str | Path) -> Run:
    """Open a folder that ``train`` has finished."""
    folder = Path(path).expanduser()
    if not (folder / RUN_FILE).is_file():
        raise DevsimError(f"{folder} has no {RUN_FILE}. Give the --out folder of `devsim train`.")
    record = read_record(folder / RUN_FILE)
    if record["result"] is None:
        raise DevsimError(f"{folder} is unfinished. Run its `devsim train` command again.")
    with damage_blamed_on(folder / RUN_FILE):
        return _run_of(folder, record["options"], record["result"])


def _run_of(folder: Path, options: Mapping[str, Any], result: Mapping[str, Any]) -> Run:
    typed: dict[str, Any] = {
        "dataset": Path(result["dataset"]),
        "locations": frozenset(result["locations"]),
        "devices": dict(result["devices"]),
        "embedding": result["embedding"] and Count(**result["embedding"]),
        **{key: tuple(result[key]) for key in ("classes", "parameters", "probe", "notes")},
    }
    return Run(folder, str(options["model"]), int(options["fold"]), **{**result, **typed})
