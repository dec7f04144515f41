"""``export_dataset``: what all formats share, from the description to replacing the folder."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from devsim.dataset.reader import Dataset, is_blind, open_dataset
from devsim.dataset.recipe import README_FILE, WORK_FOLDER
from devsim.errors import DevsimError
from devsim.export import FORMATS
from devsim.export.examples import Contents, Format, Job, collect
from devsim.files.records import to_json
from devsim.files.writing import check_outside, exclusive, remove, write_text
from devsim.limits import check_range
from devsim.parallel import progress, worker_count
from devsim.source.listing import read_listing
from devsim.version import __version__

EXPORT_FORMAT = 1

_MEGABYTE = 1_000_000
_EXPORTED = f"{WORK_FOLDER}/exported"
_UNFINISHED = f"{WORK_FOLDER}/unfinished"

_README = """\
# An audio dataset exported by devsim

{counts}

```python
{usage}
```

{fields} Where the audio was made from other recordings, it keeps their licence. Audio made from
TAU recordings is for non-commercial use only.
"""
_FIELDS = (
    "Each clip has its `filename`, `split`, `scene_label`, `class_index`, `device` and `location`. "
    "Any other fields are the source's annotations. "
    "`export.json` lists the classes, and holds the recipe if devsim made the dataset."
)
_BLIND = "This set is blind: each clip has only its `filename` and `split`."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Export:
    """A finished export, with the number of clips in each split."""

    path: Path
    splits: dict[str, int]


def export_dataset(
    dataset: str | Path,
    *,
    format: str,
    out: str | Path,
    fold: int | None = None,
    key: str | Path | None = None,
    skip_unused: bool = False,
    shard_mb: float = 250,
    jobs: int | None = None,
) -> Export:
    """Write a dataset's splits, with their labels and annotations, for another library.

    Args:
        dataset: The dataset's folder.
        format: ``huggingface``, ``webdataset`` or ``lhotse``.
        out: A new or empty folder, or an earlier export, replaced once the new one is complete.
            Replacing so needs room for both, and an interrupted export starts again.
        fold: The fold to split by. By default, the first.
        key: The folder of a blind set's answers. Without it, the set stays blind.
        skip_unused: Leave out the clips that are in no list.
        shard_mb: The audio in each WebDataset shard, in megabytes.
        jobs: The number of workers. By default, every core.

    >>> export_dataset("dev", format="webdataset", out="dev-shards").splits
    {'train': 13965, 'test': 2970, 'unused': 6105}
    """
    if format not in FORMATS:
        raise DevsimError(f"`format=` is {format!r}; give one of {', '.join(FORMATS)}.")
    check_range("`shard_mb=`", shard_mb, 1, 1_000_000)
    target: Format = import_module(f"devsim.export.{format}").FORMAT
    workers, out = worker_count(jobs), Path(out).expanduser()
    opened = _open(Path(dataset).expanduser(), key)
    for folder in (opened.listing.root, opened.records):
        check_outside(out, folder)
    contents = target.adapted(collect(opened, fold, skip_unused))

    with _replacing(out) as folder, progress("Exporting", sum(contents.counts.values())) as advance:
        if target.copies_audio:
            _check_space(out, contents)
        write_text(folder / "export.json", to_json(_record(opened, contents, format)))
        write_text(folder / README_FILE, _readme(opened, contents, target))
        job = Job(folder, round(shard_mb * _MEGABYTE), workers, advance)
        for split, examples in contents.splits.items():
            target.write_split(split, examples, job)
    for note in opened.notes:
        log.info("%s", note)
    return Export(out, contents.counts)


def _open(folder: Path, key: str | Path | None) -> Dataset:
    """Exports get published, so a key that merely lies beside a blind set is not read."""
    if key is None and is_blind(folder):
        return Dataset(read_listing(folder), folder, None)
    return open_dataset(folder, key)


def _check_space(out: Path, contents: Contents) -> None:
    needed = sum(example.size for examples in contents.splits.values() for example in examples)
    if needed > (free := shutil.disk_usage(out).free):
        raise DevsimError(
            f"The export needs {needed / _MEGABYTE:,.0f} MB, and the disk of {out} has "
            f"{free / _MEGABYTE:,.0f} MB free. Free some space, or give an `out=` on another disk."
        )


def _record(dataset: Dataset, contents: Contents, target: str) -> dict[str, Any]:
    """Return ``export.json``. Its ``recipe`` is None if devsim did not make the dataset."""
    recipe = dataset.recipe.as_dict() if dataset.recipe else None
    return {
        "format": EXPORT_FORMAT,
        "devsim_version": __version__,
        "target": target,
        "fold": contents.fold,
        "splits": contents.counts,
        "classes": contents.classes,
        "recipe": recipe and {key: value for key, value in recipe.items() if key != "format"},
    }


def _readme(dataset: Dataset, contents: Contents, target: Format) -> str:
    rows = (f"| {split} | {count:,} |" for split, count in contents.counts.items())
    text = _README.format(
        counts="\n".join(["| Split | Clips |", "|---|---:|", *rows]),
        usage=target.usage.format(split=next(iter(contents.splits))),
        fields=_FIELDS if contents.classes else _BLIND,
    )
    credits = [
        f"Device {device.name}: {'; '.join(filter(None, (device.credit, device.licence)))}"
        for device in dataset.devices.values()
        if device.credit or device.licence
    ]
    # Indented, so that Markdown shows them as typed.
    notes = "".join(f"\n    {' '.join(note.split())}\n" for note in [*dataset.notes, *credits])
    return target.readme_header(contents) + text + (f"\n## Notes\n{notes}" if notes else "")


@contextmanager
def _replacing(out: Path) -> Iterator[Path]:
    """Yield an empty folder. On success its files take the place of the export in ``out``.

    The name, size and time of each file are recorded, so one that the user added or edited, such
    as the dataset card, is known to be theirs and is never replaced.
    """
    if out.exists() and not out.is_dir():
        raise DevsimError(f"`out=` {out} is a file. Give a new or empty folder.")
    with exclusive(out, lambda: out.exists() and _own_files(out)):
        unfinished = out / _UNFINISHED
        remove(unfinished)
        unfinished.mkdir(parents=True)
        try:
            yield unfinished
            _publish(unfinished, out)
        finally:
            remove(unfinished)


def _publish(unfinished: Path, out: Path) -> None:
    old, new = _own_files(out), dict(_stamps(unfinished))
    # Both sets are claimed first, so that a run killed from here on leaves nothing unaccounted for.
    write_text(out / _EXPORTED, "\n".join([*old.values(), *new.values()]))
    for name in old:
        (out / name).unlink()
    folders = {folder for name in old for folder in Path(name).parents[:-1]}
    for folder in sorted(folders, reverse=True):  # subfolders first
        with suppress(OSError):  # it may hold hidden files
            (out / folder).rmdir()
    _move_into(unfinished, out)


def _move_into(source: Path, target: Path) -> None:
    """A split's folder moves in one step where it can, so no loader meets a part of it."""
    for entry in sorted(source.iterdir()):
        if (target / entry.name).is_dir():
            _move_into(entry, target / entry.name)
        else:
            entry.rename(target / entry.name)


def _own_files(out: Path) -> dict[str, str]:
    """Return the stamps of the folder's files, and refuse it if any is not an export's."""
    record = out / _EXPORTED
    claimed = set(record.read_text(errors="replace").split("\n")) if record.is_file() else set()
    own = {}
    for name, stamp in _stamps(out):
        if stamp not in claimed:
            raise DevsimError(
                f"{out / name} was not written by `devsim export`, or has been changed since. "
                "Move it away, or give an `out=` that is new or empty."
            )
        own[name] = stamp
    return own


def _stamps(folder: Path | str, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Hidden files, such as git's, are passed over, and links are never followed."""
    with os.scandir(folder) as entries:
        for entry in entries:
            name = prefix + entry.name
            if entry.name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _stamps(entry.path, f"{name}/")
            else:
                status = entry.stat(follow_symlinks=False)
                yield name, json.dumps([name, status.st_size, status.st_mtime_ns])
