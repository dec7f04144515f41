"""``devsim demo``."""

from pathlib import Path

import click

from devsim.cli.options import jobs_option
from devsim.cli.output import print_table


@click.command("demo", short_help="Run the whole workflow on synthetic audio.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="devsim-demo",
    show_default=True,
    metavar="DIR",
)
@jobs_option
def command(out: Path, jobs: int | None) -> None:
    """Run build, train, evaluate, effect and report on synthetic sample audio.

    It shows each command as it runs it. It needs no download and no torch, and writes 210 MB.

    \b
    Example:
      devsim demo
    """
    from devsim.workflows.demo import demo

    result = demo(out, jobs=jobs)
    click.echo("\nThe quick model, trained and tested on the development set:\n")
    print_table(*result.evaluation.table(), labels=2)
    click.echo("\nThe same kind of model, trained with and without simulated devices:\n")
    print_table(*result.effect.table())
    click.echo("\n" + "\n".join(result.effect.summary()) + "\n")
    for note in dict.fromkeys([*result.evaluation.notes, *result.effect.notes]):
        click.echo(f"Note: {note}")
    click.echo(
        "\nThese figures show that the commands work, and say nothing of real audio. For that, run"
        "\n`devsim effect --source DIR --out effect`."
        f"\nThe plots are in {out}. Open {result.report} to listen."
    )
