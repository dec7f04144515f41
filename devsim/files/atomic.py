"""Writes that leave a file or folder either whole under its final name, or absent."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_PREFIX = ".partial-"


def partial_path(folder: Path) -> Path:
    """Return an unused hidden name in ``folder`` for something unfinished."""
    return folder / f"{PARTIAL_PREFIX}{uuid.uuid4().hex}"


@contextmanager
def whole(path: Path, scratch: Path | None = None) -> Iterator[Path]:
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
    with whole(path, scratch) as temporary:
        temporary.write_bytes(data)


def remove(path: Path) -> None:
    """Delete a file or folder of our own making, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink()
