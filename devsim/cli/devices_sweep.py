"""``devsim devices sweep``."""

from pathlib import Path

import click

import devsim


@click.command("sweep", short_help="Write the test signal for `devices measure`.")
@click.option(
    "--out", type=Path, default="devsim-out", show_default=True, help="A folder, or a .wav path."
)
def command(out: Path) -> None:
    """Write the test signal for `devices measure`, with instructions.

    \b
    Example:
      devsim devices sweep --out measurement
    """
    path = devsim.write_sweep(out)
    notes = path.with_suffix(".txt")
    click.echo(f"Wrote {path}, and these instructions as {notes}.\n")
    click.echo(notes.read_text(encoding="utf-8"), nl=False)
