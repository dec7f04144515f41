"""The errors that a user can cause and mend."""

from collections.abc import Iterable
from importlib.util import find_spec


class DevsimError(Exception):
    """A mistake in the input. The message names the file or value, the cause and the remedy.

    It names an argument as a Python caller types it, in backticks: ``out=``, or with a value,
    ``channel="left"``. The command rewords those as its flags.
    """


class AudioError(DevsimError):
    """One audio file cannot be used. Other files are unaffected."""


def abbreviate(names: Iterable[object], limit: int = 5) -> str:
    """List the first few of many names for a message: ``a, b and 7 more``."""
    every = [str(name) for name in names]
    shown = ", ".join(every[:limit])
    return f"{shown} and {len(every) - limit:,} more" if len(every) > limit else shown


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Say how to install an optional dependency, if ``module`` is missing."""
    if find_spec(module) is None:
        raise DevsimError(
            f"{purpose} needs {module}, which is not installed. "
            f'Run: pip install "audio-devsim[{extra}]"'
        )
