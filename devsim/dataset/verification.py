"""``verify``: checking a dataset, ours or an official one."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from devsim.dataset import list_checks
from devsim.dataset.reader import Dataset, open_dataset
from devsim.errors import AudioError, DevsimError
from devsim.files.audio_reader import AudioFile
from devsim.files.audio_search import find_audio
from devsim.files.checksum import file_checksum
from devsim.parallel import batched, parallel_map
from devsim.progress import progress
from devsim.signal.chain import CHUNK_SECONDS
from devsim.source.listing import AUDIO_FOLDER

_BATCH = 32

_Format = tuple[int, int, str]  # rate, channels, subtype


@dataclass(frozen=True)
class Verification:
    """``findings`` are faults. ``information`` is worth knowing and fails nothing."""

    files: int
    findings: list[str]
    information: list[str]

    @property
    def ok(self) -> bool:
        """Whether the dataset passed."""
        return not self.findings


def verify(
    dataset: str | Path,
    *,
    quick: bool = False,
    key: str | Path | None = None,
    jobs: int | None = None,
) -> Verification:
    """Check a dataset's lists and, unless ``quick``, its audio. ``key`` is a blind set's key."""
    opened = open_dataset(dataset, key)
    if not (opened.listing.folds or any(opened.records.glob("[mM][eE][tT][aA].*"))):
        raise DevsimError(f"{dataset} has no meta.csv or folds, so there is nothing to verify.")
    findings = [
        *list_checks.check_lists_agree(opened),
        *list_checks.check_sides(opened),
        *list_checks.check_records(opened),
        *list_checks.check_counts(opened),
    ]
    if not quick:
        findings += _check_audio(opened, jobs)
    information = [*list_checks.compare_with_table_1(opened), *opened.notes]
    if opened.recipe is None:
        information.append("devsim did not make this dataset, so it has no checksums or angles.")
    return Verification(len(opened.listing.clips), findings, information)


def _check_audio(dataset: Dataset, jobs: int | None) -> Iterator[str]:
    names = [clip.filename for clip in dataset.listing.clips]
    folder = dataset.listing.root / AUDIO_FOLDER
    present = find_audio(folder) if folder.is_dir() else []
    if not present and not any(dataset.listing.stat(name)[1] for name in names):
        yield f"All {len(names):,} audio files are missing. --quick checks the lists alone."
        return
    listed = {name.removeprefix(f"{AUDIO_FOLDER}/") for name in names}
    yield from (f"{AUDIO_FOLDER}/{name} is not listed." for name in present if name not in listed)
    formats: dict[str, _Format] = {}
    with (
        parallel_map(partial(_check_files, dataset), batched(names, _BATCH), jobs=jobs) as results,
        progress("Verifying", len(names)) as advance,
    ):
        for checked in results:
            yield from (result for result in checked.values() if isinstance(result, str))
            formats.update({name: r for name, r in checked.items() if not isinstance(r, str)})
            advance(len(checked))
    if dataset.recipe:
        options = dataset.recipe.options
        expected = options["rate"], options["channels"], "PCM_24"
    else:
        expected = statistics.mode(formats.values()) if formats else (0, 0, "")
    for name, found in formats.items():
        if found != expected:
            yield f"{name} is {_described(found)}, and the dataset is {_described(expected)}."


def _check_files(dataset: Dataset, names: Sequence[str]) -> dict[str, str | _Format]:
    """Return each file's finding, or else its format."""
    results: dict[str, str | _Format] = {}
    for name in names:
        path, record = dataset.listing.path(name), dataset.provenance.get(name)
        try:
            if not path.is_file():
                raise AudioError(f"{name} is missing.")
            if record and file_checksum(path) != record.checksum:
                raise AudioError(
                    f"{name} does not match its checksum. "
                    "Delete it, and run the command that made the dataset again."
                )
            with AudioFile(path) as audio:
                results[name] = audio.rate, audio.channels, audio.subtype
                # Without a checksum, only decoding can show damage.
                for _ in () if record else audio.chunks(CHUNK_SECONDS):
                    pass
        except AudioError as error:
            results[name] = str(error)
    return results


def _described(audio_format: _Format) -> str:
    return "{} Hz, {} channel(s), {}".format(*audio_format)
