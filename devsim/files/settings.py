"""Strict reading of TOML and JSON settings: no key is ignored, and no type is guessed."""

import difflib
import json
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import GenericAlias
from typing import Any, get_args, get_origin

from devsim.errors import DevsimError
from devsim.files.text import read_text
from devsim.limits import MAX_SETTINGS_BYTES

_KIND_NAMES: dict[object, str] = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a [table]",
    list[str]: "a list of texts in quotes",
    list[dict]: "one or more [[tables]]",  # type: ignore[type-arg]
}


def read_settings(path: Path, newest_format: int) -> dict[str, Any]:
    """Read a ``.json`` or TOML file, and refuse it if its ``format`` is newer than ours."""
    text = read_text(path, MAX_SETTINGS_BYTES)
    try:
        settings = json.loads(text) if path.suffix == ".json" else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise DevsimError(f"{path} cannot be parsed: {error}.") from error
    version = settings.get("format") if isinstance(settings, dict) else None
    if type(version) is not int or version < 1:
        raise DevsimError(f"{path} needs a `format` key with the value {newest_format}.")
    if version > newest_format:
        raise DevsimError(
            f"{path} has format {version}, which is newer than this devsim reads "
            f"({newest_format}). Upgrade devsim."
        )
    return dict(settings)


def check_keys(
    table: Mapping[str, Any],
    section: str,
    *,
    required: Mapping[str, type | GenericAlias],
    optional: Mapping[str, type | GenericAlias],
) -> None:
    """Refuse unknown keys, missing keys and values of the wrong type."""
    kinds = {**required, **optional}
    for key, value in table.items():
        if key not in kinds:
            close = difflib.get_close_matches(key.lower(), kinds, 1)
            hint = f"Did you mean `{close[0]}`?" if close else f"It takes {', '.join(kinds)}."
            raise DevsimError(f"{section} has an unknown key, `{key}`. {hint}")
        if not _is_kind(value, kinds[key]):
            raise DevsimError(f"`{key}` is {value!r}; it must be {_KIND_NAMES[kinds[key]]}.")
    if missing := [key for key in required if key not in table]:
        raise DevsimError(f"{section} lacks `{'`, `'.join(missing)}`.")


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Put a file's name in front of any user error raised inside."""
    try:
        yield
    except DevsimError as error:
        raise DevsimError(f"{path}: {error}") from error


def _is_kind(value: object, kind: type | GenericAlias) -> bool:
    if get_origin(kind) is list:
        return type(value) is list and all(type(item) is get_args(kind)[0] for item in value)
    return type(value) is kind or (kind is float and type(value) is int)
