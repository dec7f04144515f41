"""``devsim report``."""

from pathlib import Path

import click

from devsim.cli.options import key_option


@click.command(short_help="Write an HTML page about a dataset.")
@click.argument("dataset", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The page to write.  [default: report.html beside the dataset's recipe]",
)
@key_option()
def command(dataset: Path, out: Path | None, key: Path | None) -> None:
    """Write one HTML page with a dataset's split, devices, spectra and clips to play.

    It prints the page's path.

    \b
    Example:
      devsim report dev --out dev.html
    """
    from devsim.report.page import write_report

    click.echo(write_report(dataset, out, key=key))
