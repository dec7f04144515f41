"""Running a stage of the fit on every core, under a progress bar."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from devsim.parallel import parallel_map
from devsim.progress import counted, progress

Task = TypeVar("Task")
Result = TypeVar("Result")


def run_stage(
    title: str, function: Callable[[Task], Result], tasks: Sequence[Task], jobs: int | None
) -> list[Result]:
    """Return the function's result for each task, in order."""
    with (
        progress(title, len(tasks), "steps") as advance,
        parallel_map(function, tasks, jobs=jobs) as results,
    ):
        return list(counted(results, advance))
