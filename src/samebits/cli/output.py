"""How every command prints."""

from __future__ import annotations

from rich import box
from rich.console import Console
from rich.table import Column, Table


def console(*, stderr: bool = False) -> Console:
    """A console on which text stays text."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(*headers: str, numeric: tuple[str, ...] = ()) -> Table:
    columns = (
        Column(text, justify="right" if text in numeric else "left", overflow="fold") for text in headers
    )
    return Table(*columns, box=box.SIMPLE_HEAD)
