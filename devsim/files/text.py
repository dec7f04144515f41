"""Reading a user's text file."""

from pathlib import Path

from devsim.errors import DevsimError


def read_text(path: Path, max_bytes: int) -> str:
    """Return a UTF-8 file's text, with any byte-order mark dropped and line ends made ``\\n``."""
    if not path.is_file():
        raise DevsimError(f"{path} does not exist, or is not a file.")
    if path.stat().st_size > max_bytes:
        raise DevsimError(
            f"{path} is larger than the limit of {max_bytes >> 20} MB for such files."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DevsimError(
            f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").'
        ) from error
