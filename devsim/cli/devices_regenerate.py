"""``devsim devices regenerate``."""

from pathlib import Path

import click

from devsim.cli.options import devices_out_option


@click.command("regenerate")
@devices_out_option
def command(out: Path) -> None:
    """Make the built-in devices S1 to S11 again from their model.

    \b
    Example:
      devsim devices regenerate --out bank
    """
    from devsim.devices.model.bank import regenerate_bank

    for folder in regenerate_bank(out):
        click.echo(folder)
