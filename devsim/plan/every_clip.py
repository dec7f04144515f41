"""The plan of ``generate``: every segment on every device."""

from collections.abc import Iterable, Mapping, Sequence

from devsim.plan.plan import Plan, Row, RowMaker
from devsim.plan.segments import Segment
from devsim.source.folds import Fold


def plan_every_clip(
    segments: Sequence[Segment], folds: Mapping[int, Fold], labels: Iterable[str], maker: RowMaker
) -> Plan:
    """Return the segments on each labelled device. Each takes its source clip's sides."""
    rows = [row for label in labels for row in maker.rows(segments, label)]
    return Plan(rows, inherited_folds(rows, folds), dict(maker.devices))


def inherited_folds(rows: Sequence[Row], folds: Mapping[int, Fold]) -> dict[int, Fold]:
    """Return folds that hold each row where ``folds`` hold its source, in their order."""
    made_from: dict[str, list[str]] = {}
    for row in rows:
        made_from.setdefault(row.segment.source, []).append(row.filename)
    return {
        number: Fold(*(tuple(n for s in side for n in made_from.get(s, ())) for side in fold))
        for number, fold in folds.items()
    }
