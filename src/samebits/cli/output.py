"""How every command prints."""

from __future__ import annotations

import json
from typing import Any, NoReturn, Protocol

import typer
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


class Verdict(Protocol):
    @property
    def exit_code(self) -> int: ...

    def to_json(self) -> dict[str, Any]: ...


def finish(verdict: Verdict, as_json: bool) -> NoReturn:
    print(json.dumps(verdict.to_json(), indent=2) if as_json else verdict)
    raise typer.Exit(verdict.exit_code)
