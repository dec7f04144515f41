"""Where devsim's own data lies, and where it may write."""

import os
from pathlib import Path

from devsim.errors import DevsimError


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
            f"--out {out} is inside the source, {source}, and a source is never written to. "
            "Give an --out elsewhere."
        )
