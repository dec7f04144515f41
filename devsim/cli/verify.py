"""``devsim verify``."""

import click


@click.command("verify")
@click.argument("dataset")
@click.option("--quick", is_flag=True, help="Check the lists alone. Needs no audio.")
@click.option("--key", metavar="DIR", help="A blind set's key.  [default: DATASET-key]")
@click.option("--jobs", type=int, help="Number of workers.  [default: every core]")
def command(dataset: str, quick: bool, key: str | None, jobs: int | None) -> None:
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
