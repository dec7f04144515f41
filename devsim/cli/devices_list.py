"""``devsim devices list``."""

import click

from devsim.cli.output import print_table


@click.command("list", short_help="List devices.")
@click.argument("devices", nargs=-1)
def command(devices: tuple[str, ...]) -> None:
    """List the built-in devices, or the DEVICES named as for `generate --device`.

    The built-in ones are modelled: they follow the method of TAU's simulated devices, and are not
    TAU's own. SB, SC and SD stand in for its real B, C and D. The spread is the range of level
    over a device's angles.

    \b
    Example:
      devsim devices list
    """
    from devsim.devices.lookup import BANK, STAND_INS, load_devices
    from devsim.devices.summary import OVERVIEW_HEADER, overview_row

    listed = load_devices(devices or BANK + STAND_INS)
    print_table(OVERVIEW_HEADER, map(overview_row, listed), labels=3)
