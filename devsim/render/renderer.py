"""Rendering: each source segment, decoded once, to all of its output files, in workers."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from devsim.devices.device import Device
from devsim.errors import AudioError
from devsim.files.audio_encodings import Encoding, encoding_for
from devsim.files.audio_reader import (
    ALL_CHANNELS,
    MEAN,
    AudioFile,
    is_sequential,
    serial_decoding_seconds,
)
from devsim.files.audio_writer import AudioWriter, open_writer
from devsim.files.writing import file_checksum, partial_path
from devsim.parallel import parallel_map, worker_count
from devsim.plan.plan import Row
from devsim.render.recorder import Recorder
from devsim.signal.arrays import Samples, amplify
from devsim.signal.response import ImpulseResponse
from devsim.source.lineage import SoundChecksum
from devsim.stages.chain import CHUNK_SECONDS, Chain, Lanes
from devsim.stages.compressor import LANES

SourceFiles = Mapping[str, tuple[str, os.stat_result]]

VERBATIM = ""  # the device of a row whose source is copied byte for byte

_BATCH_WORK = 24 << 20
_BATCH_OUTPUTS = 128
_BATCHES_PER_WORKER = 8
# Rough seconds: the part of each file's time that holds the GIL, and the rest per byte of source.
_SERIAL_PER_FILE, _PER_BYTE = 2.5e-4, 2.5e-9
_SERIAL_PER_CODED_BYTE = 8e-8
_MOST_GIL_LOAD = 0.5
_SECONDS_WORTH_PROCESSES = 1.5


class Output(NamedTuple):
    """One file to make: through a chain and then a trim, or without a chain as a copy."""

    filename: str
    chain: Chain | None
    trim_db: float


class Task(NamedTuple):
    """A source segment and its outputs. ``work`` is a rough cost, in bytes of source.

    A task that ``continues`` the one before it goes on with that one's decode of a lossy file.
    """

    path: str
    start: int
    frames: int | None
    outputs: tuple[Output, ...]
    work: int
    continues: bool = False
    verbatim: bool = False


class Form(NamedTuple):
    """What a file is, where that follows its source. ``was`` is the source's subtype."""

    rate: int
    channels: int
    encoding: Encoding
    was: str


class Rendered(NamedTuple):
    """A finished file, still under a temporary name. ``statistics`` are its stages'."""

    filename: str
    temporary: str
    frames: int
    statistics: dict[str, float]
    clipped_samples: int
    checksum: str
    sound_checksum: str
    form: Form | None = None


class Failed(NamedTuple):
    """An output whose source could not be used, and why."""

    filename: str
    message: str


@dataclass(frozen=True)
class Rendering:
    """All that decides a row's bytes, besides its source and its device.

    With no ``rate``, each file keeps its own, and its channels. With no ``bits``, it keeps its
    sample format as far as ``audio_format`` allows, and with no ``audio_format`` its container too.
    """

    seed: int
    level_dbfs: float | None
    calibration_db: float | None
    trims_db: Mapping[str, float]
    gain_db: float
    audio_format: str | None
    rate: int | None = None
    bits: int | None = None
    channel: str = MEAN
    channels: int | None = None


@dataclass(frozen=True, eq=False)  # joblib hashes it for Dask, and hangs if it cannot
class Renderer:
    """Renders into ``scratch``. Only the caller gives files their final names, so a worker that
    is killed, repeated or orphaned cannot harm a dataset.
    """

    scratch: Path
    settings: Rendering

    def __call__(self, tasks: Iterable[Task]) -> list[Rendered | Failed]:
        """Render a batch. A bad clip fails its own outputs and no others."""
        results: list[Rendered | Failed] = []
        takes: list[_Take] = []
        lanes, unfinished_files = Lanes(), ExitStack()

        def finish_takes() -> None:
            lanes.flush()
            results.extend(result for take in takes for result in take.results())
            takes.clear()
            unfinished_files.close()

        with unfinished_files:
            for (path, verbatim), group in groupby(tasks, key=lambda t: (t.path, t.verbatim)):
                segments = list(group)
                if verbatim:
                    results += [self._copy(path, o) for task in segments for o in task.outputs]
                    continue
                try:
                    audio = AudioFile(Path(path))
                except AudioError as error:
                    results += [failed for task in segments for failed in _failed(task, error)]
                    continue
                # One reader serves all segments, so that a lossy file's decode goes on unbroken.
                with audio:
                    for task in segments:
                        takes.append(_Take(task, self.settings))
                        takes[-1].record(audio, self.scratch, lanes, unfinished_files)
                        if len(takes) == LANES:
                            finish_takes()
            finish_takes()
        return results

    def _copy(self, path: str, output: Output) -> Rendered | Failed:
        if not os.access(path, os.R_OK):
            return Failed(output.filename, f"{path} may not be read. Change its permissions.")
        temporary = partial_path(self.scratch)
        try:
            shutil.copy(path, temporary)
        except OSError as error:
            error.filename = error.filename2 = None  # it names the source, even for a full disk
            raise
        return Rendered(output.filename, str(temporary), 0, {}, 0, file_checksum(temporary), "")


class _Take:
    """One task's files. Their last chunks may wait in the lanes, so flush before ``results``."""

    def __init__(self, task: Task, settings: Rendering) -> None:
        self._task, self._settings = task, settings
        self._writers: list[AudioWriter] = []
        self._simulated = [n for n, output in enumerate(task.outputs) if output.chain]
        self._recorder: Recorder | None = None
        self._sound, self._source_subtype = SoundChecksum(), ""
        self._error: AudioError | None = None

    def record(self, audio: AudioFile, scratch: Path, lanes: Lanes, files: ExitStack) -> None:
        """Decode the segment, and send it to every output. ``files`` closes their writers."""
        self._source_subtype = audio.subtype
        try:
            for _ in self._task.outputs:
                self._writers.append(files.enter_context(self._writer(audio, scratch)))
            self._record(audio, lanes)
        except AudioError as error:
            self._error = error

    def results(self) -> Sequence[Rendered | Failed]:
        task, writers = self._task, self._writers
        if self._error:
            return _failed(task, self._error)
        if self._recorder is None or not writers[0].frames:
            empty = f"{task.path} is empty: it gives no samples at {writers[0].rate} Hz."
            return _failed(task, AudioError(empty))
        statistics = dict(zip(self._simulated, self._recorder.statistics(), strict=True))
        return [
            Rendered(
                filename=output.filename,
                temporary=str(writer.path),
                frames=writer.frames,
                statistics=statistics.get(n, {}),
                clipped_samples=writer.clipped_samples,
                checksum=writer.checksum,
                sound_checksum=self._sound.hexdigest(),
                form=None if self._settings.rate else _form(writer, self._source_subtype),
            )
            for n, (output, writer) in enumerate(zip(task.outputs, writers, strict=True))
        ]

    def _writer(self, audio: AudioFile, scratch: Path) -> AudioWriter:
        settings = self._settings
        if settings.audio_format and settings.bits:
            encoding = Encoding(settings.audio_format.upper(), f"PCM_{settings.bits}")
        else:
            encoding = encoding_for(audio, settings.audio_format)
        writer = open_writer(partial_path(scratch), settings.rate or audio.rate, encoding)
        writer.original_rate = audio.original_rate
        return writer

    def _record(self, audio: AudioFile, lanes: Lanes) -> None:
        task, settings, rate = self._task, self._settings, self._writers[0].rate
        channels = settings.channels or audio.channels
        if channels > 1 and audio.channels != channels:
            raise AudioError(
                f"{task.path} has {audio.channels} channel(s), and {channels} are needed."
            )
        for chunk, last in audio.chunks(
            CHUNK_SECONDS,
            rate=rate,
            channel=ALL_CHANNELS if channels > 1 else settings.channel,
            start=task.start,
            frames=task.frames,
            centre=True,
        ):
            self._sound.update(chunk)
            if self._recorder is None:
                chains = [output.chain for output in task.outputs if output.chain]
                if settings.rate is None:
                    chains = [_at_own_rate(chain, rate) for chain in chains]
                self._recorder = Recorder([chain.for_file(chunk) for chain in chains], channels)
            amplify(chunk, settings.gain_db)
            for output, writer in zip(task.outputs, self._writers, strict=True):
                if not output.chain:
                    writer.write(chunk, last)
            receivers = [partial(self._write, number, last) for number in self._simulated]
            self._recorder.record(chunk, receivers, last, lanes)
            if self._error:
                return

    def _write(self, number: int, last: bool, recorded: Samples) -> None:
        """Keep an error here: another task may be the one that flushes the lanes."""
        if self._error or not (len(recorded) or last):
            return
        try:
            self._writers[number].write(amplify(recorded, self._task.outputs[number].trim_db), last)
        except AudioError as error:
            self._error = error


def render_rows(
    rows: Iterable[Row],
    files: SourceFiles,
    devices: Mapping[str, Device],
    settings: Rendering,
    scratch: Path,
    *,
    jobs: int | None,
    scheduler: str | None = None,
) -> AbstractContextManager[Iterator[list[Rendered | Failed]]]:
    """Start the workers on some rows. The block gets each batch's results, in order."""

    def output_of(row: Row) -> Output:
        if row.response is None:
            return Output(row.filename, None, 0.0)
        device = devices[row.device]
        chain = device.chain(
            settings.rate or device.responses[row.response].impulse.rate,
            row.response,
            seed=settings.seed,
            location=row.segment.location,
            key=row.segment.name,
            level_dbfs=settings.level_dbfs,
            calibration_db=settings.calibration_db,
        )
        return Output(row.filename, chain, settings.trims_db.get(row.device, 0.0))

    tasks = _tasks(rows, files, output_of)
    workers, work = worker_count(jobs), sum(task.work for task in tasks)
    if len(tasks) < workers and work > _BATCH_WORK and not any(t.continues for t in tasks):
        tasks = [part for task in tasks for part in _divided(task, workers // len(tasks))]
    batches = _batches(tasks, min(_BATCH_WORK, work // (workers * _BATCHES_PER_WORKER)))
    processes = _needs_processes(tasks, work, workers)
    renderer = Renderer(scratch, settings)
    return parallel_map(renderer, batches, jobs=jobs, processes=processes, scheduler=scheduler)


def _failed(task: Task, error: AudioError) -> list[Failed]:
    message = str(error) if task.path in str(error) else f"{task.path}: {error}"
    return [Failed(output.filename, message) for output in task.outputs]


def _form(writer: AudioWriter, source_subtype: str) -> Form:
    return Form(writer.rate, writer.channels, writer.encoding, source_subtype)


def _at_own_rate(chain: Chain, rate: int) -> Chain:
    """Move a chain to a file's own rate, which only the worker that opens it knows."""
    context = chain.context._replace(rate=rate)
    return chain._replace(response=_at_rate(chain.response, rate), context=context)


_at_rate = lru_cache(maxsize=2048)(ImpulseResponse.at_rate)


def _tasks(
    rows: Iterable[Row], files: SourceFiles, output_of: Callable[[Row], Output]
) -> list[Task]:
    """Gather rows by segment, and a recording's segments in order, so each is decoded once."""
    outputs: dict[str, dict[tuple[int, int | None], list[Output]]] = {}
    verbatim = set()
    for row in rows:
        if row.device == VERBATIM:
            verbatim.add(row.segment.source)
        segments = outputs.setdefault(row.segment.source, {})
        segments.setdefault((row.segment.start, row.segment.frames), []).append(output_of(row))
    tasks = []
    for source, segments in outputs.items():
        path, status = files[source]
        unbroken = len(segments) > 1 and is_sequential(Path(path))
        for number, (start, frames) in enumerate(sorted(segments, key=lambda span: span[0])):
            made = tuple(segments[start, frames])
            size = 3 * frames if frames else status.st_size
            work, continues = size * len(made), unbroken and number > 0
            tasks.append(Task(path, start, frames, made, work, continues, source in verbatim))
    return tasks


def _needs_processes(tasks: Sequence[Task], work: int, workers: int) -> bool:
    """Whether threads would queue for the GIL, for long enough to repay starting processes."""
    workers = min(workers, sum(not task.continues for task in tasks)) or 1
    serial = _SERIAL_PER_FILE * sum(len(task.outputs) for task in tasks)
    serial += serial_decoding_seconds(dict.fromkeys(t.path for t in tasks if not t.verbatim))
    serial += _SERIAL_PER_CODED_BYTE * sum(map(_coded_work, tasks))
    seconds = (serial + _PER_BYTE * work) / workers
    return workers > 1 and seconds > _SECONDS_WORTH_PROCESSES and serial > _MOST_GIL_LOAD * seconds


def _coded_work(task: Task) -> float:
    """Return the part of a task's work that goes through a stage which holds the GIL."""
    chains = (output.chain for output in task.outputs if output.chain)
    coded = sum(any(stage.holds_gil for stage in chain.stages) for chain in chains)
    return task.work * coded / len(task.outputs)


def _divided(task: Task, parts: int) -> list[Task]:
    """Share a long recording's devices among workers that would otherwise be idle."""
    shares = filter(None, (task.outputs[first::parts] for first in range(parts)))
    return [task._replace(outputs=share, work=task.work // parts) for share in shares]


def _batches(tasks: Iterable[Task], enough_work: int) -> Iterator[list[Task]]:
    batch: list[Task] = []
    work = outputs = 0
    for task in tasks:
        if batch and not task.continues and (work >= enough_work or outputs >= _BATCH_OUTPUTS):
            yield batch
            batch, work, outputs = [], 0, 0
        batch.append(task)
        work, outputs = work + task.work, outputs + len(task.outputs)
    if batch:
        yield batch
