"""``devsim generate``."""

from typing import Any

import click

from devsim.cli.rendering import given, print_summary, rendering_options


@click.command("generate")
@click.option(
    "--device",
    "devices",
    multiple=True,
    required=True,
    help="S7, S1,S4, S1-S11, a device's folder, a folder of them, or A for the source. Repeatable.",
)
@rendering_options
def command(devices: tuple[str, ...], **options: Any) -> None:
    """Record every clip of a source with simulated devices.

    Run it again to finish an interrupted run, to follow a changed source, or to add a device.

    \b
    Example:
      devsim generate --device S7
      devsim generate --device A,S1-S3 --source recordings --out dataset
    """
    from devsim.workflows.generate import generate

    print_summary(generate(devices, **given(options)), dry_run=options["dry_run"])
