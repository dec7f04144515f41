"""``devsim verify``."""

from pathlib import Path

import click

from devsim.cli.options import jobs_option, key_option


@click.command("verify")
@click.argument("dataset")
@click.option("--quick", is_flag=True, help="Check the lists alone. Needs no audio.")
@key_option()
@jobs_option
def command(dataset: str, quick: bool, key: Path | None, jobs: int | None) -> None:
    """Check a dataset's lists, split, formats and checksums.

    It works on devsim's datasets and on TAU's own, and exits non-zero on any finding.

    \b
    Example:
      devsim verify devsim-out
    """
    from devsim.dataset.verification import verify

    result = verify(dataset, quick=quick, key=key, jobs=jobs)
    for line in result.information:
        click.echo(f"Information: {line}")
    for line in result.findings:
        click.echo(f"Finding: {line}")
    if not result.ok:
        raise click.ClickException(f"{dataset} failed, with {len(result.findings):,} finding(s).")
    checked = "the lists of " if quick else ""
    click.echo(f"Passed: {checked}{result.files:,} files.")
