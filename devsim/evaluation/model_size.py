"""``model_size``: what each precision saves in size, and costs in accuracy."""

import logging
from dataclasses import replace
from pathlib import Path

from devsim.baselines.run import open_run
from devsim.baselines.size import ModelSize, sizes_of
from devsim.errors import DevsimError
from devsim.evaluation.evaluator import evaluate

log = logging.getLogger(__name__)


def model_size(
    run: str | Path,
    *,
    dataset: str | Path | None = None,
    accuracy: bool = True,
    jobs: int | None = None,
) -> dict[str, ModelSize]:
    """Return a run's size and accuracy with float32, float16 and int8 weights.

    The accuracy is on the test list of ``dataset``. The default is the run's own, and if that
    cannot be scored, the sizes come with a warning and no accuracy.

    >>> sizes = model_size("runs/cnn")
    >>> sizes["int8"].total.bytes, sizes["int8"].accuracy
    """
    if dataset and not accuracy:
        raise DevsimError("--dataset is for measuring accuracy. Leave it or --no-accuracy out.")
    opened = open_run(run)
    sizes, tested = sizes_of(opened), dataset or opened.dataset
    if not accuracy:
        return sizes
    try:
        scores = {name: evaluate(tested, run=run, weights=name, jobs=jobs) for name in sizes}
    except DevsimError as error:
        if dataset:
            raise
        gone = f"{tested} is gone. Give a test set as --dataset."
        log.warning("Accuracy was not measured. %s", error if opened.dataset.exists() else gone)
        return sizes
    return {name: replace(size, accuracy=scores[name].accuracy) for name, size in sizes.items()}
