"""``devsim devices regenerate``."""

from pathlib import Path

import click


@click.command("regenerate")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    required=True,
    metavar="DIR",
    help="Gets one folder per device.",
)
def command(out: Path) -> None:
    """Make the built-in devices S1 to S11 again from their model.

    \b
    Example:
      devsim devices regenerate --out bank
    """
    from devsim.devices.model.bank import regenerate_bank

    for folder in regenerate_bank(out):
        click.echo(folder)
