"""Printing results on standard output."""

from collections.abc import Iterable, Sequence

_UNLIMITED_WIDTH = 10_000


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, labels: int = 1) -> None:
    """Print a table whose first ``labels`` columns align left. Cells are never markup, nor cut."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="left" if index < labels else "right")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=_UNLIMITED_WIDTH).print(table)
