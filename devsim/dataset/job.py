"""Rendering rows into a folder so that a run can be killed, resumed and divided into shards.

Nothing here knows of a dataset's lists, or of where in the folder the files lie.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import filelock

from devsim.dataset.recipe import WORK_FOLDER
from devsim.devices.device import Device
from devsim.errors import DevsimError
from devsim.files.audio_reader import is_sequential
from devsim.files.records import from_line, to_line
from devsim.files.writing import (
    LOCK_FILE,
    PARTIAL_PREFIX,
    busy,
    remove,
    remove_partials,
    try_lock,
    write_text,
)
from devsim.parallel import progress, worker_count
from devsim.plan.plan import Row
from devsim.render.renderer import Failed, Form, Rendered, Rendering, render_rows
from devsim.source.listing import Listing
from devsim.stages.compressor import GAIN_REDUCTION

_COMPACTED = "ledger.jsonl"


class Shard(NamedTuple):
    """Part ``number``, from 1, of ``total``."""

    number: int = 1
    total: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        """Read ``I/N``. None is the whole."""
        if text is None:
            return cls()
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise DevsimError(f"`shard=` is {text!r}; give I/N with I from 1 to N, as in 3/8.")
        return cls(int(match[1]), int(match[2]))


@dataclass(frozen=True)
class Execution:
    """How the work is done. A rerun may differ in all of it.

    Only ``headroom`` changes any bytes, and only of a device that the dataset does not yet have.
    """

    jobs: int | None = None
    shard: Shard = Shard()  # noqa: RUF009 (a tuple, so it is immutable)
    scheduler: str | None = None
    dry_run: bool = False
    manifests_only: bool = False
    headroom: bool = True

    def __post_init__(self) -> None:
        worker_count(self.jobs)


def wants_headroom(headroom: bool | None, gain_db: float | None) -> bool:
    """By default, trim loud devices, unless that would undo a gain that the user asked for."""
    return (gain_db or 0) <= 0 if headroom is None else headroom


class ShardLock:
    """One shard's hold on a dataset. Its methods are for use inside ``records_locked``."""

    def __init__(self, records: Path, shard: Shard) -> None:
        self._records = records
        self.work = records / WORK_FOLDER
        self._shard = shard
        self.name = f"{shard.number}of{shard.total}"
        self._lock: filelock.BaseFileLock | None = None

    @contextmanager
    def records_locked(self) -> Iterator[None]:
        """Wait for sole use of the dataset's records. It is held only to start and to finish."""
        self.work.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.work / LOCK_FILE):
            yield

    def check_free(self) -> None:
        """Refuse to start if this shard is at work already, or a run that is divided otherwise."""
        if any(n == self.name or not n.endswith(f"of{self._shard.total}") for n in self.others()):
            raise busy(self._records)

    def take(self) -> None:
        """Lock the shard, after ``check_free``."""
        self._lock = try_lock(self.work / f"{self.name}.claim")

    def others(self) -> list[str]:
        """Return the names of the other shards at work, and clear away dead runs' locks."""
        live = []
        for path in self.work.glob("*.claim"):
            if self._lock and path.stem == self.name:
                continue
            if lock := try_lock(path):
                lock.release()
                path.unlink(missing_ok=True)
            else:
                live.append(path.stem)
        return live

    def release(self) -> None:
        """Give the shard up. That is safe without the records' lock too."""
        if self._lock:
            self._lock.release()
            self._lock = None


class Entry(NamedTuple):
    """A finished file. ``stamp`` names the state of the source that it was made from.

    A ledger holds the fields by position, so new ones go at the end, with a default.
    """

    filename: str
    stamp: str
    size: int
    frames: int
    gain_reduction_db: float
    clipped_samples: int
    checksum: str
    sound_checksum: str = ""
    source: str = ""
    start: int = 0
    device: str = ""
    further_statistics: dict[str, float] = {}  # noqa: RUF012 (never changed)
    form: Form | None = None

    @property
    def statistics(self) -> dict[str, float]:
        """All that the device's stages reported of the file."""
        return {GAIN_REDUCTION: self.gain_reduction_db, **self.further_statistics}


class Failure(NamedTuple):
    """A file whose source, in the state ``stamp``, could not be used."""

    filename: str
    stamp: str
    message: str


class Ledger:
    """The record of finished files, which lets a rerun do only what is missing or out of date.

    Each run appends to a journal of its own, and the last run compacts them into one file. A line
    is written before its file gets its final name, so every such file is known as devsim's.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.entries: dict[str, Entry] = {}
        self.failures: dict[str, Failure] = {}
        self._journal: Path | None = None
        self._apply(_records(folder / _COMPACTED))
        self.read_journals()

    def read_journals(self) -> None:
        """Take in what other runs have written."""
        for journal in self._journals():
            if journal != self._journal:
                self._apply(_records(journal))

    def start_journal(self) -> None:
        """Open this run's journal, numbered after all others. Call it with the records locked."""
        number = max((int(journal.stem) for journal in self._journals()), default=0) + 1
        self._journal = self._folder / f"{number}.journal"
        self._journal.touch()

    def append(self, records: list[Entry | Failure]) -> None:
        """Note finished and failed files."""
        assert self._journal, "start_journal comes first"
        with self._journal.open("a", encoding="ascii") as file:
            file.write(_lines(records))
        self._apply(records)

    def compact(self, keep: Iterable[str]) -> None:
        """Replace the journals by one file with the entries named. No other run may be live."""
        entries = (self.entries[name] for name in keep if name in self.entries)
        write_text(self._folder / _COMPACTED, _lines(entries))
        for journal in self._journals():
            journal.unlink()

    def _journals(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*.journal"), key=lambda path: int(path.stem))

    def _apply(self, records: Iterable[Entry | Failure]) -> None:
        for record in records:
            if isinstance(record, Failure):
                self.failures[record.filename] = record
            else:
                self.entries[record.filename] = record
                self.failures.pop(record.filename, None)


class Outputs:
    """What a folder holds: its ``ledger``, and the ``sizes`` in bytes that ``scan(out)`` finds."""

    def __init__(self, out: Path, records: Path, scan: Callable[[Path], dict[str, int]]) -> None:
        self.out, self.records, self._scan = out, records, scan
        # In this order, every file that another shard has just named is in the ledger too.
        self.sizes = scan(out)
        self.ledger = Ledger(records / WORK_FOLDER)

    def refresh(self) -> None:
        """Take in what other shards have made."""
        self.ledger.read_journals()
        self.sizes = self._scan(self.out)


class RenderJob:
    """One run's work on ``rows``, whose files go into ``out`` and whose ledger into ``records``.

    Inside ``running``, call ``begin`` with the records locked, ``render``, and then ``end``
    with the records locked again. ``shard_rows`` is this run's share of the rows.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        devices: Mapping[str, Device],
        listing: Listing,
        out: Path,
        records: Path,
        execution: Execution,
    ) -> None:
        self._devices, self._out, self._execution = devices, out, execution
        wanted = () if execution.manifests_only else rows
        self.files = listing.find_files(row.segment.source for row in wanted)
        self._stamps = {
            r.filename: _stamp_of(r, devices.get(r.device), self.files[r.segment.source][1])
            for r in wanted
        }
        self.shard_rows = _shard_rows(rows, listing, execution.shard)
        self.lock = ShardLock(records, execution.shard)
        # A file gets its name by a move, and records that lie elsewhere may be on another disk.
        near = records if records.is_relative_to(out) else out
        self._scratch = near.absolute() / WORK_FOLDER / f"{PARTIAL_PREFIX}{self.lock.name}"
        self._cleanup = ExitStack()  # empty until ``begin``: the scratch may be another run's

    def inspect_before_locking(self, inspect: Callable[[], object]) -> None:
        """Check a folder that devsim has never worked in before even a lock is made there."""
        if not self.lock.work.exists():
            try:
                inspect()
            except DevsimError:
                if not self.lock.work.exists():  # else another shard has just begun: look again
                    raise

    @contextmanager
    def running(self) -> Iterator[None]:
        """Give up the shard however the block ends, and name ``out`` in an error of the disk."""
        try:
            yield
        except OSError as error:
            error.filename = error.filename or str(self._out)
            raise
        finally:
            self._cleanup.close()

    def stale(self, rows: Iterable[Row], outputs: Outputs) -> list[Row]:
        """Return the rows whose files are missing or out of date."""
        if self._execution.manifests_only:
            return []
        return [row for row in rows if not self._is_current(row, outputs)]

    def failures(self, stale: Iterable[Row], outputs: Outputs) -> dict[str, str]:
        """Return, by file name, why any shard failed to make a row from the source as it is now."""
        known = filter(None, (outputs.ledger.failures.get(row.filename) for row in stale))
        return {f.filename: f.message for f in known if f.stamp == self._stamps[f.filename]}

    def begin(self, outputs: Outputs) -> None:
        """Take the shard, and start its scratch folder and journal."""
        self.lock.take()
        self._cleanup.callback(self.lock.release)
        self._cleanup.callback(remove, self._scratch)
        remove(self._scratch)
        self._scratch.mkdir(parents=True)
        outputs.ledger.start_journal()

    def render(self, rows: Sequence[Row], outputs: Outputs, settings: Rendering) -> None:
        """Make the rows' files, and note each in the ledger."""
        if not rows:
            return
        by_name = {row.filename: row for row in rows}
        for folder in {name.rpartition("/")[0] for name in by_name}:
            (self._out / folder).mkdir(parents=True, exist_ok=True)
        with (
            render_rows(
                rows,
                self.files,
                self._devices,
                settings,
                self._scratch,
                jobs=self._execution.jobs,
                scheduler=self._execution.scheduler,
            ) as batches,
            progress("Rendering", len(rows)) as advance,
        ):
            for results in batches:
                records = [self._record(r, by_name[r.filename], outputs) for r in results]
                outputs.ledger.append(records)
                for result in results:
                    if isinstance(result, Rendered):
                        os.replace(result.temporary, os.path.join(self._out, result.filename))
                advance(len(results))

    def end(self) -> None:
        """Give up the shard. The last run to end removes what killed runs left."""
        self._cleanup.close()
        if self.lock.others():
            return
        remove_partials(self.lock.work)
        if self._scratch.parent != self.lock.work.absolute():
            remove_partials(self._scratch.parent)
            with suppress(OSError):
                self._scratch.parent.rmdir()

    def _is_current(self, row: Row, outputs: Outputs) -> bool:
        entry = outputs.ledger.entries.get(row.filename)
        state = self._stamps[row.filename], outputs.sizes.get(row.filename)
        if entry is None or (entry.stamp, entry.size) != state:
            return False
        return entry.source in ("", row.segment.source)

    def _record(self, result: Rendered | Failed, row: Row, outputs: Outputs) -> Entry | Failure:
        """Return a result's line for the ledger, and clear its file's final name."""
        name = row.filename
        if isinstance(result, Failed):
            return Failure(name, self._stamps[name], result.message)
        # After a kill, the old file must not pass for the one that the journal describes.
        if name in outputs.sizes:
            os.unlink(self._out / name)
        entry = entry_of(result, row, self._stamps[name])
        outputs.sizes[name] = entry.size
        return entry


def entry_of(result: Rendered, row: Row, stamp: str) -> Entry:
    """Return what is known of a file that was just rendered."""
    further = {key: float(value) for key, value in result.statistics.items()}
    return Entry(
        filename=row.filename,
        stamp=stamp,
        size=os.stat(result.temporary).st_size,
        frames=result.frames,
        gain_reduction_db=further.pop(GAIN_REDUCTION, 0.0),
        clipped_samples=int(result.clipped_samples),
        checksum=result.checksum,
        sound_checksum=result.sound_checksum,
        source=row.segment.source,
        start=row.segment.start,
        device=row.device,
        further_statistics=further,
        form=result.form,
    )


def _lines(records: Iterable[Entry | Failure]) -> str:
    return "".join(to_line(record) + "\n" for record in records)


def _records(path: Path) -> Iterator[Entry | Failure]:
    if path.is_file():
        with path.open("rb") as file:
            # A kill or a full disk can cut the last line short. Its file was never renamed.
            yield from filter(None, (from_line(x, Entry) or from_line(x, Failure) for x in file))


def _stamp_of(row: Row, device: Device | None, source: os.stat_result) -> str:
    """Return what must be unchanged for a row's file to be up to date.

    The change time catches a source that was replaced with its modification time kept.
    """
    place = f"{row.segment.start} {row.segment.frames} {row.response}"
    if device and any(stage.varies_by_location() for stage in device.stages):
        place += f" {row.segment.location}"
    # Release 0.1 left gaps in the audio of MP3s, so what it made from them is out of date.
    decoder = " av" if row.segment.source.lower().endswith(".mp3") else ""
    return f"{source.st_size} {source.st_mtime_ns} {source.st_ctime_ns} {place}{decoder}"


def _shard_rows(rows: Sequence[Row], listing: Listing, shard: Shard) -> Sequence[Row]:
    """Deal segments to the shards, and a lossy recording whole, so that each is decoded once."""
    if shard.total == 1:
        return rows
    cut = {row.segment.source for row in rows if row.segment.start}
    whole = {source for source in cut if is_sequential(listing.path(source))}
    turn: dict[tuple[str, int], int] = {}
    dealt = []
    for row in rows:
        source = row.segment.source
        share = source, 0 if source in whole else row.segment.start
        if turn.setdefault(share, len(turn)) % shard.total == shard.number - 1:
            dealt.append(row)
    return dealt
