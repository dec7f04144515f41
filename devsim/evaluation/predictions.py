"""A system's output, and the DCASE file that holds it.

The file has `filename`, `scene_label`, and then one column of probabilities for each class.
A probability may be written as `0.25`, `0,25`, `2.5e-1` or `25%`. Without `scene_label`, the most
probable class is the label. Folders in `filename` matter only where two test files share a name.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from devsim.errors import DevsimError, abbreviate
from devsim.files.tables import Table, format_table, read_table
from devsim.signal.arrays import Floats

_LABEL = "scene_label"
_ROUNDING = 0.02  # how far from 1 a row's sum may be through few decimals alone
_MOST_PROBABLE = 1.001
_NAMES_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Predictions:
    """A label for each file and, if the system gave them, probabilities shaped (files, classes)."""

    filenames: list[str]
    classes: list[str]
    labels: list[str]
    probabilities: Floats | None

    def as_table(self) -> str:
        """Return the text of a DCASE submission. Reading it back gives the very same numbers."""
        rows = zip(self.filenames, self.labels, strict=True)
        if self.probabilities is None:
            return format_table(["filename", _LABEL], rows)
        full = ([*row, *p.tolist()] for row, p in zip(rows, self.probabilities, strict=True))
        return format_table(["filename", _LABEL, *self.classes], full)

    def notes(self) -> Iterator[str]:
        """Yield whatever about them would surprise someone who reads the scores."""
        if self.probabilities is None:
            yield "The predictions have no column of probabilities per class, so no log loss."
            return
        if uneven := _count_uneven(self.probabilities):
            yield f"The probabilities of {uneven:,} file(s) were rescaled to sum to 1."
        index = {label: number for number, label in enumerate(self.classes)}
        of_label = self.probabilities[np.arange(len(self.labels)), [index[x] for x in self.labels]]
        if at_odds := int((of_label < self.probabilities.max(axis=1)).sum()):
            yield (
                f"The {_LABEL} of {at_odds:,} file(s) is not their most probable class. "
                "Accuracy follows the label, and log loss the probabilities."
            )


def most_probable(filenames: list[str], classes: list[str], probabilities: Floats) -> Predictions:
    """Return the predictions that label each file with its most probable class."""
    labels = [classes[index] for index in probabilities.argmax(axis=1)]
    return Predictions(filenames, classes, labels, probabilities)


def read_predictions(
    path: Path, filenames: list[str], tested: set[str], known: set[str]
) -> Predictions:
    """Read one prediction for each of ``filenames``, in their order.

    If any class has a column, all ``tested`` ones need one. Other ``known`` ones do not.
    """
    table = read_table(path)
    order = _rows_of(table, filenames)
    columns = _probability_columns(table, tested, known)
    classes = sorted(columns or known)
    probabilities = np.column_stack([columns[c] for c in classes])[order] if columns else None
    labels = table.column(_LABEL)
    if not any(labels):
        if probabilities is None:
            raise DevsimError(
                f"{path} has no labels under `{_LABEL}`, nor a column for each class "
                f"({abbreviate(classes)}). Its columns are {abbreviate(table.header)}. Rename them."
            )
        return most_probable(filenames, classes, probabilities)
    if unknown := set(labels).difference(classes):
        row = next(row for row, label in enumerate(labels) if label in unknown)
        raise DevsimError(
            f"{path}, line {table.lines[row]}: {table.paths()[row]} is labelled {labels[row]!r}, "
            f"which is none of the classes: {abbreviate(classes, _NAMES_SHOWN)}. "
            "Spell it as they are."
        )
    return Predictions(filenames, classes, [labels[row] for row in order], probabilities)


def _rows_of(table: Table, filenames: list[str]) -> list[int]:
    """Return each file's row. Names match by base name, with folders only where two are equal."""
    shared = Counter(tail for name in filenames for tail in _tails(name))
    by_tail = {tail: name for name in filenames for tail in _tails(name) if shared[tail] == 1}
    by_tail.update({_tails(name)[0]: name for name in filenames})
    rows: dict[str, int] = {}
    extra, repeated = [], []
    for row, given in enumerate(table.paths()):
        name = next((by_tail[tail] for tail in _tails(given) if tail in by_tail), None)
        if name is None:
            extra.append(given)
        elif rows.setdefault(name, row) != row:
            repeated.append(given)
    faults = {
        "missing": [name for name in filenames if name not in rows],
        "extra": extra,
        "repeated": list(dict.fromkeys(repeated)),
    }
    if any(faults.values()):
        listed = "".join(
            f"\n  {len(names):,} {fault}: {abbreviate(names, _NAMES_SHOWN)}"
            for fault, names in faults.items()
            if names
        )
        raise DevsimError(
            f"{table.path} does not match the test list.{listed}\n"
            f"Give one row for each of its {len(filenames):,} files, and check `fold=`."
        )
    return [rows[name] for name in filenames]


def _tails(filename: str) -> list[str]:
    """Return a path, and then ever shorter ends of it, down to the base name."""
    parts = unicodedata.normalize("NFC", filename).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _probability_columns(table: Table, tested: set[str], known: set[str]) -> dict[str, Floats]:
    positions: dict[int, str] = {}
    # Exact titles go first, so that of "a-b" and "a_b" only one can claim a column.
    for label in sorted(known, key=lambda label: (label not in table.header, label)):
        if (position := table.find(label)) is not None:
            positions.setdefault(position, label)
    if not positions:
        return {}
    if lacking := tested.difference(positions.values()):
        raise DevsimError(
            f"{table.path} has no column of probabilities for {abbreviate(sorted(lacking))}. "
            "Give one for every class, or none."
        )
    columns = {label: _numbers(table, position) for position, label in positions.items()}
    for position, label in positions.items():
        if len(bad := np.flatnonzero(np.isnan(columns[label]))):
            row = table.rows[bad[0]]
            raise DevsimError(
                f"{table.path}, line {table.lines[bad[0]]}: `{label}` is {row[position]!r} for "
                f"{table.paths()[bad[0]]}. It must be a probability from 0 to 1; pass logits "
                "through a softmax."
            )
    return columns | _other_classes(table, positions, np.column_stack(list(columns.values())))


def _other_classes(table: Table, used: dict[int, str], known: Floats) -> dict[str, Floats]:
    """Find classes that the system has and the dataset lacks: they hold the rest of each row.

    Dropping them as extra columns would flatter the log loss.
    """
    if not _count_uneven(known):
        return {}
    rest = {title: _numbers(table, i) for i, title in enumerate(table.header) if i not in used}
    rest = {title: values for title, values in rest.items() if not np.isnan(values).any()}
    return {} if _count_uneven(np.column_stack([known, *rest.values()])) else rest


def _count_uneven(probabilities: Floats) -> int:
    return int((abs(probabilities.sum(axis=1) - 1) > _ROUNDING).sum())


def _numbers(table: Table, position: int) -> Floats:
    """Return a column's probabilities, with NaN for each cell that is not one."""
    return np.array([_probability(row[position]) for row in table.rows], np.float64)


def _probability(cell: str) -> float:
    # No probability has thousands, so a comma can only be a decimal one.
    try:
        value = float(cell.removesuffix("%").replace(",", ".")) / (100 if "%" in cell else 1)
    except ValueError:
        return math.nan
    return value if 0 <= value <= _MOST_PROBABLE else math.nan
