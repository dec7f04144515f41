"""``devsim devices new``."""

from pathlib import Path

import click

from devsim.cli.options import devices_out_option
from devsim.cli.output import print_table
from devsim.limits import MAX_DEVICES


@click.command("new")
@click.option(
    "--count",
    type=click.IntRange(1, MAX_DEVICES),
    required=True,
    metavar="N",
    help="How many devices to draw.",
)
@click.option("--seed", default=0, show_default=True, help="Chooses the devices and their names.")
@devices_out_option
def command(count: int, seed: int, out: Path) -> None:
    """Draw new devices from the model behind the built-in ones.

    Each is at least 2.5 dB (RMS over third octaves) from every built-in device, and from the others
    of its seed. A larger count only adds devices at the end.

    \b
    Example:
      devsim devices new --count 16 --seed 1 --out my-devices
    """
    from devsim.devices.folder import save_device
    from devsim.devices.model.draw import new_devices
    from devsim.devices.summary import OVERVIEW_HEADER, overview_row

    devices = new_devices(count, seed)
    for device in devices:
        save_device(device, out)
    print_table(OVERVIEW_HEADER, map(overview_row, devices), labels=3)
    click.echo(f"Saved in {out}. Give that folder, or one inside it, to --device.", err=True)
