"""Finding the audio files in a folder."""

import os
from pathlib import Path

AUDIO_SUFFIXES = frozenset(
    {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".w64", ".rf64"}
    # These cannot be decoded, but are found so that the user is told how to convert them.
    | {".m4a", ".aac", ".3gp", ".amr", ".wma"}
)


def find_audio(folder: Path) -> list[str]:
    """Return the sorted relative paths of all audio below a folder, hidden files apart."""
    found: list[str] = []
    visited: set[str] = set()
    for parent, folders, files in os.walk(folder, onerror=_raise, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "__MACOSX")
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found += (
            prefix + name
            for name in files
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES
        )
    return sorted(found)


def _raise(error: OSError) -> None:
    raise error
