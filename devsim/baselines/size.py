"""A model's size by the rule of the 2020 challenge."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from devsim.baselines.precision import PRECISIONS, SCALE_SUFFIX
from devsim.baselines.run import Count, Run

LIMIT_BYTES = 500 * 1024


@dataclass(frozen=True)
class ModelSize:
    """The size of a run's classifier at one precision, and of its embedding, if that is known.

    ``accuracy`` is the macro accuracy with those weights, from 0 to 1, if it was measured.
    """

    classifier: Count
    embedding: Count | None
    accuracy: float | None = None

    @property
    def total(self) -> Count:
        """The sum of the parts that are known."""
        parts = zip(self.classifier, self.embedding or (0, 0, 0), strict=True)
        return Count(*(first + second for first, second in parts))

    @property
    def within_limit(self) -> bool | None:
        """Whether the model fits in 500 KB. None if that depends on an unknown embedding."""
        if self.total.bytes > LIMIT_BYTES:
            return False
        return None if self.embedding is None else True


def sizes_of(run: Run) -> dict[str, ModelSize]:
    """Return a run's size with float32, float16 and int8 weights.

    The size is the number of non-zero parameters times their stored width. Batch norm is left
    out. An embedding counts, and keeps its own precision. The scales of int8 weights count too.
    """
    sizes = {}
    for precision in PRECISIONS:
        stored = run.stored_weights(precision)
        values = count(stored[name] for name in run.parameters)
        scales = count(v for name, v in stored.items() if name.endswith(SCALE_SUFFIX))
        classifier = values._replace(bytes=values.bytes + scales.bytes)
        sizes[precision] = ModelSize(classifier, run.embedding)
    return sizes


def count(weights: Iterable[NDArray[Any]]) -> Count:
    """Apply the size rule to some arrays."""
    rows = [(array.size, int(np.count_nonzero(array)), array.itemsize) for array in weights]
    return Count(
        sum(size for size, _, _ in rows),
        sum(nonzero for _, nonzero, _ in rows),
        sum(nonzero * width for _, nonzero, width in rows),
    )


def format_size(size: int) -> str:
    """Return a number of bytes as the challenge prints it: four digits, and 1,024 to a KB."""
    value, unit = float(size), "B"
    for larger in ("KB", "MB", "GB"):
        if value >= 1024:
            value, unit = value / 1024, larger
    return f"{value:.4g} {unit}"
