"""Independent tasks on every core or on a Dask cluster, through joblib, with progress bars.

Bars go to standard error. They show when the ``devsim`` logger is at INFO, as the command sets it,
so the library is quiet by default.
"""

import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import chain
from typing import TypeVar

from devsim.errors import DevsimError, require_extra

Task = TypeVar("Task")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_GRACE_SECONDS = 2

_inside_bar: ContextVar[bool] = ContextVar("inside_bar", default=False)


def worker_count(jobs: int | None) -> int:
    """Return ``jobs``, or the number of cores that this process may use."""
    import joblib

    if jobs is not None and jobs < 1:
        raise DevsimError(f"`jobs=` is {jobs}; give 1 or more, or leave it out to use every core.")
    return jobs or int(joblib.cpu_count())


@contextmanager
def parallel_map(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    *,
    jobs: int | None = None,
    processes: bool = False,
    scheduler: str | None = None,
) -> Iterator[Iterator[Result]]:
    """Yield an iterator over the results, in the tasks' order, computed a few tasks ahead.

    Workers are threads, which suit code that releases the GIL and cost nothing to start, unless
    ``processes`` or a Dask ``scheduler`` is given. Leaving the block abandons unfinished tasks.
    """
    import joblib

    backend, workers = "loky" if processes else "threading", worker_count(jobs)
    with ExitStack() as stack:
        if scheduler:
            stack.enter_context(_dask_client(scheduler))
            backend, workers = "dask", -1
            # joblib hashes the function, and waits for ever if it cannot. A partial always hashes.
            function = partial(function)
        elif not processes:
            function = stack.enter_context(_awaited(function))
        setup = {"initializer": _follow, "initargs": (os.getpid(),)} if backend == "loky" else {}
        stack.enter_context(joblib.parallel_config(backend=backend, **setup))
        run = joblib.Parallel(workers, return_as="generator", batch_size=1)
        results = run(joblib.delayed(function)(task) for task in tasks)
        try:
            yield results
        finally:
            with warnings.catch_warnings():
                # joblib warns of unused results, which an error or Ctrl-C always leaves.
                warnings.simplefilter("ignore", UserWarning)
                results.close()


@contextmanager
def map_with_progress(
    description: str,
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    unit: str = "files",
    jobs: int | None = None,
    batch: int = 1,
    processes: bool = False,
) -> Iterator[Iterator[Result]]:
    """``parallel_map`` with a bar. A worker takes ``batch`` short tasks at a time."""
    parts = (tasks[start : start + batch] for start in range(0, len(tasks), batch))
    work = parallel_map(lambda part: [*map(function, part)], parts, jobs=jobs, processes=processes)
    with progress(description, len(tasks), unit) as advance, work as done:
        yield counted(chain.from_iterable(done), advance)


@contextmanager
def progress(description: str, total: int, unit: str = "files") -> Iterator[Callable[[int], None]]:
    """Show a bar with rate and time left. Yields ``advance(count)``. Inner bars stay hidden."""
    if not total or _inside_bar.get() or not logging.getLogger("devsim").isEnabledFor(logging.INFO):
        yield lambda count: None
        return

    from rich import progress as bars
    from rich.console import Console
    from rich.text import Text

    class Rate(bars.ProgressColumn):
        def render(self, task: bars.Task) -> Text:
            return Text(f"{task.completed / max(task.elapsed or 0, 1e-3):,.1f} {unit}/s")

    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=24),
        bars.MofNCompleteColumn(),
        Rate(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task = bar.add_task(description, total=total)
    token = _inside_bar.set(True)
    try:
        with bar:
            yield lambda count: bar.advance(task, count)
    finally:
        _inside_bar.reset(token)


def counted(items: Iterable[Result], advance: Callable[[int], None]) -> Iterator[Result]:
    """Yield the items, and advance a bar by one for each."""
    for item in items:
        advance(1)
        yield item


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it, where a worker would idle for minutes."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere a launcher may stand between the two
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _awaited(function: Callable[[Task], Result]) -> Iterator[Callable[[Task], Result]]:
    """Give running calls a moment to end. joblib leaves its threads at work after an error."""
    running: set[int] = set()

    def tracked(task: Task) -> Result:
        running.add(threading.get_ident())
        try:
            return function(task)
        finally:
            running.discard(threading.get_ident())

    try:
        yield tracked
    finally:
        deadline = time.monotonic() + _GRACE_SECONDS
        while running and time.monotonic() < deadline:
            time.sleep(0.01)


@contextmanager
def _dask_client(address: str) -> Iterator[None]:
    require_extra("distributed", "dask", "`scheduler=`")
    import distributed

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise DevsimError(
            f"No Dask scheduler answers at {address}: {error}. Check the address, as in "
            "tcp://HOST:8786, and that `dask scheduler` is running."
        ) from error
    with client:
        yield


def groups_up_to(
    items: Iterable[Task], size_of: Callable[[Task], int], limit: int
) -> Iterator[list[Task]]:
    """Yield runs of items whose sizes sum to at most ``limit``. A larger item stands alone."""
    group: list[Task] = []
    size = 0
    for item in items:
        if group and size + size_of(item) > limit:
            yield group
            group, size = [], 0
        group.append(item)
        size += size_of(item)
    if group:
        yield group
