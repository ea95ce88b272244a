"""A bar that pulses while a model compiles, and then follows its solve."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from samebits.cli import output
from samebits.ode.integration.progress import Report


@contextmanager
def bar(label: str) -> Iterator[Report | bool]:
    """Gives the `progress` of a solve. Only a terminal shows it."""
    if not (console := output.console(stderr=True)).is_terminal:
        yield False
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False
    ) as shown:
        task = shown.add_task(label, total=None)
        yield lambda done, t: shown.update(
            task, total=1, completed=done, description=f"{label}, t = {t:.10g}"
        )
