"""Writing the lists at the end of a run, with what earlier runs left."""

import logging
from collections.abc import Collection, Sequence

from devsim.dataset.edits import replace_lists
from devsim.dataset.folder import OutputFolder
from devsim.dataset.layout import WORK_FOLDER
from devsim.dataset.lists import Lists
from devsim.plan.plan import Plan, Row

log = logging.getLogger(__name__)


def publish(
    plan: Plan, rows: Sequence[Row], failed: Collection[str], folder: OutputFolder, *, audio: bool
) -> None:
    """List ``rows``, and the earlier files that outlive their source. No other run may be live."""
    lists = Lists.of(plan, rows, folder.ledger.entries)
    unplanned = folder.sizes.keys() - {row.filename for row in rows}
    if unplanned and (earlier := folder.published):
        listed = unplanned.intersection(clip.filename for clip in earlier.listing.clips)
        old = [record for name, record in earlier.provenance.items() if name in listed]
        remade = {(row.segment.source, row.device) for row in rows if row.filename not in failed}
        kept = {record.filename for record in old if (record.source, record.device) not in remade}
        if kept:
            log.info(f"{len(kept):,} file(s) are kept, though their sources are gone or damaged.")
        if replaced := {record.filename for record in old} - kept:
            # Left in place, the same audio would stand twice, under its old name and its new one.
            log.info(f"{len(replaced):,} file(s) are removed, as their sources were made anew.")
            for filename in replaced:
                (folder.out / filename).unlink()
        lists.carry_over(earlier, kept)
    texts = lists.texts(folder.records, folder.out, provenance=audio or not folder.has_audio)
    replace_lists(texts, folder.records / WORK_FOLDER)
    folder.ledger.fold([*(row.filename for row in rows), *sorted(unplanned)])
