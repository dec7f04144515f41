"""An output folder as a run finds it, and the checks that come before any write."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from devsim.dataset import layout
from devsim.dataset.ledger import Ledger
from devsim.dataset.origin import read_origin
from devsim.dataset.reader import Dataset, open_dataset
from devsim.dataset.recipe import Recipe, read_recipe
from devsim.devices.folder import read_device
from devsim.errors import DevsimError, some
from devsim.plan.plan import Plan, Row
from devsim.source.corpus import Source
from devsim.source.folds import find_fold_files, respelt
from devsim.source.listing import AUDIO_FOLDER, META_FILE


class OutputFolder:
    """``out`` gets the audio, and ``records`` all else. They differ only for a blind set."""

    def __init__(self, out: Path, records: Path) -> None:
        self.out, self.records = out, records
        recipe_path = records / layout.RECIPE_FILE
        self.recipe = read_recipe(recipe_path) if recipe_path.exists() else None
        self.ledger = Ledger(records / layout.WORK_FOLDER)
        self.sizes = audio_sizes(out)

    @cached_property
    def published(self) -> Dataset | None:
        """The dataset as its lists last described it."""
        if self.recipe and (self.records / META_FILE).is_file():
            return open_dataset(self.records)
        return None

    @property
    def has_audio(self) -> bool:
        """Whether any file that devsim rendered is here."""
        return any(self._is_ours(name) for name in self.sizes)

    def agreed_recipe(self, wanted: Recipe, source: Source, *, shared: bool) -> Recipe:
        """Return the recipe to write, with the source's level, or refuse a conflicting run.

        ``shared`` says that other shards are at work, whose recipe binds even without audio.
        """
        stored, binding = self.recipe, shared or self.has_audio
        if stored is None or not (binding or (self.records / META_FILE).exists()):
            return replace(wanted, source_level_dbfs=source.level_dbfs)
        if not binding:
            # Lists made without audio could not have matched its level.
            stored = replace(
                stored,
                options=stored.options | {"gain_db": wanted.options["gain_db"]},
                source_level_dbfs=None,
            )
        if conflicts := stored.conflicts_with(wanted):
            raise DevsimError(
                f"The recipe of {self.records} conflicts with this run's: {'; '.join(conflicts)}. "
                "Repeat the earlier options, or choose another --out."
            )
        if binding:
            self._check_same_corpus(stored, source)
        level = stored.source_level_dbfs
        return replace(
            wanted,
            source_level_dbfs=source.level_dbfs if level is None else level,
            devsim_version=stored.devsim_version,
        )

    def check_nothing_foreign(self, plan: Plan) -> None:
        """Refuse a plan that would replace a file that devsim did not write."""
        taken = (row.filename for row in plan.rows if row.filename in self.sizes)
        foreign = [self.out / name for name in taken if not self._is_ours(name)]
        if self.recipe is None:
            foreign += self._lists_present(plan)
        for name, device in plan.devices.items():
            copy = self.records / layout.DEVICES_FOLDER / name
            if copy.exists() and read_device(copy).fingerprint != device.fingerprint:
                foreign.append(copy)
        if foreign:
            raise DevsimError(
                f"This run would overwrite files that it did not write: {some(foreign)}. "
                "Move them, or choose another --out."
            )

    def check_same_sources(self, stale: Iterable[Row]) -> None:
        """Refuse to replace a file with one that another clip would give the same name."""
        for row in (row for row in stale if row.filename in self.sizes):
            old = self.published and self.published.provenance.get(row.filename)
            if old and respelt([old.source], [row.segment.source]) != [row.segment.source]:
                raise DevsimError(
                    f"{self.out / row.filename} was made from {old.source}, and would be replaced "
                    f"by {row.segment.source}. Rename that clip, or delete the file."
                )

    def _lists_present(self, plan: Plan) -> Iterable[Path]:
        names = [META_FILE, layout.PROVENANCE_FILE, *[layout.README_FILE] * bool(plan.readme)]
        for root in filter(Path.is_dir, {self.out, self.records}):
            yield from filter(Path.exists, (root / name for name in names))
            yield from (p for files in find_fold_files(root).values() for p in files.values())

    def _is_ours(self, filename: str) -> bool:
        if self.recipe is None:
            return False
        if filename in self.ledger.entries:
            return True
        listed = self.published and self.published.provenance.get(filename)
        return bool(listed and listed.checksum)

    def _check_same_corpus(self, stored: Recipe, source: Source) -> None:
        """A source may move, but another corpus must not replace this one's files."""
        if origin := read_origin(self.records):
            same = origin.path == source.path.resolve() or origin.is_content_of(source)
        else:
            same = stored.source_level_dbfs == source.level_dbfs
        if not same:
            raise DevsimError(
                f"The recipe of {self.records} conflicts with this run's: it was made from another "
                f"source than {source.path}. Give the earlier --source, or choose another --out."
            )


def audio_sizes(out: Path) -> dict[str, int]:
    """Return the size of each file in ``audio/``, by its name in the lists."""
    folder = out / AUDIO_FOLDER
    if not folder.is_dir():
        return {}
    with os.scandir(folder) as entries:
        return {f"{AUDIO_FOLDER}/{e.name}": e.stat(follow_symlinks=False).st_size for e in entries}
