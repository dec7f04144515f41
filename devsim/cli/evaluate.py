"""``devsim evaluate``."""

import logging
from pathlib import Path
from typing import Any

import click

from devsim.cli.options import PATH, jobs_option, json_option, key_option
from devsim.cli.output import print_table

log = logging.getLogger(__name__)


@click.command("evaluate")
@click.argument("dataset", type=PATH)
@click.option("--run", type=PATH, metavar="RUN", help="A folder that `devsim train` wrote.")
@click.option(
    "--predictions",
    type=PATH,
    metavar="FILE",
    help="Any system's output, in DCASE's format. It needs neither audio nor torch.",
)
@click.option("--fold", type=int, metavar="K", help="Default: the run's fold, else the first.")
@key_option()
@click.option(
    "--weights",
    type=click.Choice(["float32", "float16", "int8"]),
    default="float32",
    show_default=True,
    help="The precision of the run's weights.",
)
@jobs_option
@click.option(
    "--out",
    type=PATH,
    metavar="DIR",
    help="For the scores, predictions and confusion plot. "
    "Default: a folder in RUN/scores, or in devsim-scores.",
)
@json_option
def command(dataset: Path, out: Path | None, as_json: bool, **options: Any) -> None:
    """Score a run or a file of predictions, by device and by class.

    It gives macro accuracy and log loss on DATASET's test list, with 95% intervals that resample
    locations, and compares the devices that were seen in training with the others.

    \b
    Example:
      devsim evaluate dev --run runs/cnn
      devsim evaluate TAU-2020-mobile --predictions output.csv --json
    """
    from devsim.evaluation.evaluator import evaluate

    evaluation = evaluate(dataset, **options)
    try:
        if as_json:
            click.echo(evaluation.as_json())
        else:
            print_table(*evaluation.table(), labels=2)
        for note in evaluation.notes:
            click.echo(f"Note: {note}", err=as_json)
    finally:  # `| head` must not cost the files, nor a full disk the printed scores
        if out := out or evaluation.subject.default_out():
            log.info("The scores, predictions and confusion plot are in %s", evaluation.save(out))
        else:
            log.info("Nothing was saved, as a source is never written to. Give an --out elsewhere.")
