"""Locks that the operating system releases when their process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from devsim.errors import DevsimError

LOCK_FILE = ".lock"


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
        f"Another devsim run is writing to {folder}. Wait for it, or choose another --out."
    )


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Make ``folder`` and hold it for this run alone. It gains an empty ``.lock`` file."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = try_lock(folder / LOCK_FILE)
    if lock is None:
        raise busy(folder)
    try:
        yield
    finally:
        lock.release()
