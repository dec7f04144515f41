"""``devsim build``."""

from typing import Any

import click

from devsim.cli.options import files_are_independent_option
from devsim.cli.output import print_table
from devsim.cli.rendering import given, print_summary, rendering_options


@click.command("build")
@click.argument("protocol", metavar="dev|eval|3class|unseen|PROTOCOL.toml")
@click.option(
    "--device",
    "devices",
    multiple=True,
    help="Replaces a seen device of its name, or else the protocol's unseen devices. Repeatable.",
)
@click.option(
    "--new-devices",
    type=click.IntRange(min=1),
    metavar="N",
    help="Draw N unseen devices from the device model, by --seed.",
)
@click.option("--like", metavar="DIR", help="Repeat this dataset's split row for row.")
@click.option(
    "--against",
    metavar="DATASET",
    help="Refuse locations and unseen devices in its training list, and match its level.",
)
@click.option("--manifests-only", is_flag=True, help="Write the lists alone. Needs no audio.")
@click.option("--fold", default=1, show_default=True, help="The source's fold to take sides from.")
@click.option(
    "--split-seed", default=0, show_default=True, help="Chooses sides if the source has no folds."
)
@click.option(
    "--hold-out-city",
    "hold_out_cities",
    multiple=True,
    metavar="CITY",
    help="Keep a city out of dev, and add all of it to eval or unseen. Repeatable.",
)
@files_are_independent_option
@rendering_options
def command(protocol: str, **options: Any) -> None:
    """Build a whole dataset, with a split that does not leak.

    \b
    dev     the development set: the paper's Table 1, scaled to the source
    unseen  a test set on new devices, which all record the same segments
    eval    a blind challenge set, with its answers in the folder OUT-key
    3class  indoor, outdoor and transportation, binaural at 48 kHz

    \b
    Example:
      devsim build dev --source tau2019 --out dev
      devsim build unseen --source tau2019 --new-devices 5 --against dev --out unseen
    """
    from devsim.dataset.counts import counts_table
    from devsim.workflows.build import build

    summary = build(protocol, **given(options))
    print_table(*counts_table(summary.counts))
    click.echo()
    print_summary(summary, dry_run=options["dry_run"], manifests_only=options["manifests_only"])
