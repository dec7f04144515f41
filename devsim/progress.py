"""Progress bars on standard error.

They show when the ``devsim`` logger is at INFO, as the command sets it, so the library is quiet
by default.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_inside_bar: ContextVar[bool] = ContextVar("inside_bar", default=False)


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


def counted(items: Iterable[Item], advance: Callable[[int], None]) -> Iterator[Item]:
    """Yield the items, and advance a bar by one for each."""
    for item in items:
        advance(1)
        yield item
