"""Safe writing: where devsim may write, which files are its own, locks, and atomic writes."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import filelock
import xxhash

from devsim.errors import DevsimError
from devsim.files.records import read_note, to_line

# XXH128 guards against damage, not forgery. SHA-256 would add a third to the time of rendering.
Checksum = xxhash.xxh3_128

PARTIAL_PREFIX = ".partial-"
LOCK_FILE = ".lock"


def file_checksum(path: Path) -> str:
    """Return the checksum of a file's bytes, as ``xxhsum -H2`` prints it."""
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, Checksum).hexdigest()


def packaged_folder(name: str) -> Path:
    """Return ``impulse_responses`` or ``manifests``: in an installed package, else beside it."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def cache_folder() -> Path:
    """Return ``$DEVSIM_CACHE``, or the user's cache. All that it holds can be made again."""
    import platformdirs

    return Path(os.environ.get("DEVSIM_CACHE") or platformdirs.user_cache_dir("devsim"))


def is_taken(folder: Path) -> bool:
    """Whether a folder's name is that of a file, or of a folder that holds anything."""
    return folder.is_file() or (folder.is_dir() and any(folder.iterdir()))


def is_inside(path: Path, folder: Path) -> bool:
    """Whether a path is, or lies in, a folder, through any links."""
    return path.resolve().is_relative_to(folder.resolve())


def check_outside(out: Path, source: Path) -> None:
    """Refuse an output folder that is, or lies in, a folder that is being read."""
    if is_inside(out, source):
        raise DevsimError(
            f"`out=` {out} is inside the source, {source}, and a source is never written to. "
            "Give an `out=` elsewhere."
        )


def partial_path(folder: Path) -> Path:
    """Return an unused hidden name in ``folder`` for something unfinished."""
    return folder / f"{PARTIAL_PREFIX}{os.urandom(16).hex()}"


@contextmanager
def atomic_write(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path to make a file or folder at. It takes ``path``'s name on success.

    ``scratch``, on the same file system, holds it meanwhile; the default is ``path``'s folder.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = partial_path(scratch or path.parent)
    try:
        yield temporary
        temporary.replace(path)
    except BaseException as error:
        if isinstance(error, OSError) and error.filename in (None, str(temporary)):
            error.filename, error.filename2 = str(path), None
        remove(temporary)
        raise


def write_text(path: Path, text: str, scratch: Path | None = None) -> None:
    """Write UTF-8 text, with its line ends as they are. An equal file is left untouched."""
    data = text.encode()
    if path.is_file() and path.read_bytes() == data:
        return
    with atomic_write(path, scratch) as temporary:
        temporary.write_bytes(data)


def remove(path: Path) -> None:
    """Delete a file or folder of our own making, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink()


def remove_partials(folder: Path) -> None:
    """Delete the unfinished files that killed runs left in a folder."""
    for leftover in folder.glob(f"{PARTIAL_PREFIX}*"):
        remove(leftover)


class WrittenFiles:
    """Tells text files as devsim left them from a user's, by their checksums in the JSON ``note``.

    Files are known by their base names. ``checksums`` is empty until devsim has written any.
    """

    def __init__(self, note: Path) -> None:
        self._note = note
        self.checksums = read_note(note, dict[str, list[str]]) or {}

    def is_ours(self, path: Path) -> bool:
        """Whether devsim wrote a file, and nobody has changed it since."""
        return file_checksum(path) in self.checksums.get(path.name, ())

    def write(self, texts: Mapping[Path, str], scratch: Callable[[Path], Path | None]) -> None:
        """Write each text in turn, through the ``scratch`` folder of its path."""
        new = {path.name: [Checksum(text.encode()).hexdigest()] for path, text in texts.items()}
        # Old and new both count as ours until all are written, in case the run is killed.
        self._save({name: self.checksums.get(name, []) + new[name] for name in new})
        for path, text in texts.items():
            write_text(path, text, scratch(path))
        self._save(new)

    def _save(self, checksums: Mapping[str, list[str]]) -> None:
        self.checksums = dict(sorted({**self.checksums, **checksums}.items()))
        write_text(self._note, to_line(self.checksums))


def try_lock(path: Path) -> filelock.BaseFileLock | None:
    """Take a lock and return it, or return None at once if another run holds it."""
    lock = filelock.FileLock(path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        return None
    return lock


def busy(folder: Path) -> DevsimError:
    """Return the error for a folder that another run is writing to."""
    return DevsimError(
        f"Another devsim run is writing to {folder}. Wait for it, or choose another `out=`."
    )


@contextmanager
def exclusive(folder: Path, check_ours: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Make ``folder`` and hold it for this run alone. It gains an empty ``.lock`` file.

    ``check_ours`` refuses a folder that holds somebody else's files. It is called under the lock,
    and first before it, so that no lock file is left in such a folder.
    """
    if not (folder / LOCK_FILE).exists():
        check_ours()
    folder.mkdir(parents=True, exist_ok=True)
    lock = try_lock(folder / LOCK_FILE)
    if lock is None:
        raise busy(folder)
    try:
        check_ours()
        yield
    finally:
        lock.release()
