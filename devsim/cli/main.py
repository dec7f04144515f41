"""The command groups, and the turning of errors into messages."""

import atexit
import errno
import gc
import logging
import sys
from typing import Any

import click

from devsim.cli import datasets, devices, hardware, models, sharing, stress
from devsim.cli.options import with_flags
from devsim.errors import DevsimError
from devsim.version import __version__

_REMEDIES = {
    errno.ENOSPC: "The disk is full. Free some space, and run the command again.",
    errno.EDQUOT: "The disk quota is used up. Free some space, and run the command again.",
    errno.EFBIG: "A file passed this system's limit on size. Raise it, or cut the recordings.",
    errno.EACCES: "Change its permissions, or choose another folder.",
    errno.EROFS: "Choose a folder that can be written to.",
}
_INTERRUPTED = 130


class _Group(click.Group):
    """Lists its commands in the order given, and turns the library's errors into messages."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DevsimError as error:
            command = self.commands.get(ctx.invoked_subcommand or "")
            raise click.ClickException(with_flags(str(error), command)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            remedy = _REMEDIES.get(error.errno or 0, "")
            cause = error.strerror or " ".join(map(str, error.args))
            raise click.ClickException(f"{where}{cause}. {remedy}") from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Run the same command again to finish.", err=True)
            sys.exit(_INTERRUPTED)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        context = click.get_current_context(silent=True)
        click.echo(
            prefix + with_flags(record.getMessage(), context.command if context else None), err=True
        )


def _collect_once() -> None:
    """Spare Python's repeated searches for garbage as it exits, which take 0.1 s."""
    gc.collect()
    gc.freeze()


@click.group(
    cls=_Group,
    commands=[*datasets.COMMANDS, *sharing.COMMANDS, *models.COMMANDS, *stress.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="devsim")
def main() -> None:
    """Turn audio from one good recorder into datasets from many simulated devices.

    \b
    Example:
      devsim generate --device S7 --source recordings --out recordings-s7
    """
    atexit.register(_collect_once)
    logger = logging.getLogger("devsim")
    logger.handlers = [_Messages()]
    logger.setLevel(logging.INFO)


@main.group("devices", cls=_Group, commands=[*devices.COMMANDS, *hardware.COMMANDS])
def devices_group() -> None:
    """List, draw, import, measure, fit and match devices.

    \b
    Example:
      devsim devices show S7
    """
