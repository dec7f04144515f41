"""``devsim model-size``."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from devsim.cli.output import print_table
from devsim.cli.train import jobs_option
from devsim.errors import DevsimError

if TYPE_CHECKING:
    from devsim.baselines.size import ModelSize

log = logging.getLogger(__name__)

_VERDICTS = {True: "within", False: "over", None: "unknown"}


@click.command("model-size")
@click.argument("run", type=click.Path(path_type=Path))
@click.option(
    "--dataset",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Whose test list measures the accuracy.  [default: the one that the run trained on]",
)
@click.option("--no-accuracy", is_flag=True, help="Give the sizes alone, without reading audio.")
@jobs_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, not a table.")
def command(
    run: Path, dataset: Path | None, no_accuracy: bool, jobs: int | None, as_json: bool
) -> None:
    """Give a run's size and accuracy with float32, float16 and int8 weights.

    The size follows the paper's rule, against its limit of 500 KB: non-zero parameters at their
    stored width, with embeddings and without batch norm.

    \b
    Example:
      devsim model-size runs/cnn
    """
    from devsim.baselines.run import open_run
    from devsim.baselines.size import model_size
    from devsim.evaluation.evaluator import evaluate

    sizes, opened = model_size(run), open_run(run)
    accuracies: dict[str, float] = {}
    try:
        for weights in () if no_accuracy else sizes:
            scores = evaluate(dataset or opened.dataset, run=run, weights=weights, jobs=jobs)
            accuracies[weights] = scores.accuracy
    except DevsimError as error:
        if dataset:
            raise
        log.warning("Accuracy was not measured. %s --dataset names another test set.", error)
    if as_json:
        entries = {
            weights: {
                **size.total._asdict(),
                "embedding_bytes": size.embedding and size.embedding.bytes,
                "within_limit": size.within_limit,
                "accuracy": accuracies.get(weights),
            }
            for weights, size in sizes.items()
        }
        click.echo(json.dumps(entries, indent=2))
    else:
        _print_sizes(sizes, accuracies)
    for note in opened.notes if accuracies else ():
        click.echo(f"Note: {note}", err=as_json)


def _print_sizes(sizes: dict[str, "ModelSize"], accuracies: dict[str, float]) -> None:
    from devsim.baselines.size import format_size

    header = ["Weights", "Parameters", "Non-zero", "Size", "500 KB limit"]
    rows = []
    for weights, size in sizes.items():
        total = size.total
        rows.append([weights, f"{total.parameters:,}", f"{total.nonzero:,}"])
        rows[-1] += [format_size(total.bytes), _VERDICTS[size.within_limit]]
        if weights in accuracies:
            change = 100 * (accuracies[weights] - accuracies["float32"])
            rows[-1] += [f"{accuracies[weights]:.1%}", f"{change:+.1f} points"]
    print_table(header + ["Accuracy", "Change"] * bool(accuracies), rows)
    embedding = sizes["float32"].embedding
    if embedding is None:
        click.echo("The embedding is not counted. Give its `weights` in the hook, and train again.")
    elif embedding.bytes:
        click.echo(f"Each size includes the embedding as it is: {format_size(embedding.bytes)}.")
