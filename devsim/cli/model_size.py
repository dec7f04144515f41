"""``devsim model-size``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from devsim.cli.options import jobs_option, json_option
from devsim.cli.output import print_table

if TYPE_CHECKING:
    from devsim.baselines.size import ModelSize

_VERDICTS = {True: "within", False: "over", None: "unknown"}


@click.command("model-size", short_help="Give a run's size and accuracy at each precision.")
@click.argument("run", type=click.Path(path_type=Path))
@click.option(
    "--dataset",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Whose test list measures the accuracy.  [default: the one that the run trained on]",
)
@click.option("--no-accuracy", is_flag=True, help="Give the sizes alone, without reading audio.")
@jobs_option
@json_option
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
    from devsim.evaluation.model_size import model_size

    sizes = model_size(run, dataset=dataset, accuracy=not no_accuracy, jobs=jobs)
    if as_json:
        entries = {
            weights: {
                **size.total._asdict(),
                "embedding_bytes": size.embedding and size.embedding.bytes,
                "within_limit": size.within_limit,
                "accuracy": size.accuracy,
            }
            for weights, size in sizes.items()
        }
        click.echo(json.dumps(entries, indent=2))
    else:
        _print_sizes(sizes)
    for note in () if sizes["float32"].accuracy is None else open_run(run).notes:
        click.echo(f"Note: {note}", err=as_json)


def _print_sizes(sizes: dict[str, "ModelSize"]) -> None:
    from devsim.baselines.size import format_size

    header = ["Weights", "Parameters", "Non-zero", "Size", "500 KB limit"]
    rows, full = [], sizes["float32"].accuracy
    for weights, size in sizes.items():
        total = size.total
        rows.append([weights, f"{total.parameters:,}", f"{total.nonzero:,}"])
        rows[-1] += [format_size(total.bytes), _VERDICTS[size.within_limit]]
        if size.accuracy is not None and full is not None:
            change = 100 * (size.accuracy - full)
            rows[-1] += [f"{size.accuracy:.1%}", f"{change:+.1f} points"]
    print_table(header + ["Accuracy", "Change"] * (full is not None), rows)
    embedding = sizes["float32"].embedding
    if embedding is None:
        click.echo("The embedding is not counted. Give its `weights` in the hook, and train again.")
    elif embedding.bytes:
        click.echo(f"Each size includes the embedding as it is: {format_size(embedding.bytes)}.")
