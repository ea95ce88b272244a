"""`samebits graph`."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

import samebits as sb
from samebits.graph import Graph, report
from samebits.source import printable

app = typer.Typer(
    help="Analyse a graph file, and print a summary with the result's digest.", no_args_is_help=True
)

_READING = "Reading the file"


def _reading(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, show_default=False, rich_help_panel=_READING)


File = Annotated[Path, typer.Argument(help="An edge list, or a Matrix Market, DIMACS or PACE file.")]
Source = Annotated[str | None, typer.Option(help="The label to start from.", show_default="the smallest")]
Device = Annotated[str | None, typer.Option(help="Where to run.", show_default="the default device")]
Out = Annotated[
    Path | None, typer.Option("--out", "--csv", "-o", help="Write a row for each node to this CSV file.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Directed = Annotated[
    bool | None, _reading("--directed/--undirected", help="Whether edges lead one way only.")
]
Header = Annotated[
    bool | None, _reading("--header/--no-header", help="Whether the first row names the columns.")
]
Columns = Annotated[str | None, _reading(help="SOURCE,TARGET[,WEIGHT], as names or as positions from 0.")]
Separator = Annotated[str | None, _reading(help="The character between fields.")]
Labels = Annotated[str | None, _reading(help="integer or text.")]
Decimal = Annotated[str | None, _reading(help="The decimal mark of weights.")]
Encoding = Annotated[str | None, _reading(help="The text's encoding, if it is not UTF-8.")]


@dataclass
class _Shared:
    """The options of every command."""

    file: File
    device: Device = None
    out: Out = None
    as_json: AsJson = False
    directed: Directed = None
    header: Header = None
    columns: Columns = None
    separator: Separator = None
    labels: Labels = None
    decimal: Decimal = None
    encoding: Encoding = None

    def read(self) -> Graph:
        if self.out and self.out.exists() and self.file.exists() and self.out.samefile(self.file):
            raise sb.Error(f"writing to {self.out} would destroy the graph", fix="choose another path")
        choices = {
            name: getattr(self, name) for name in ("header", "separator", "labels", "decimal", "encoding")
        }
        if self.columns is not None:
            choices["columns"] = [int(each) if each.isdecimal() else each for each in self.columns.split(",")]
        graph: Graph = sb.graph.read(self.file, self.directed, **choices)
        return graph


class _Outcome(NamedTuple):
    result: Any
    figures: report.Figures
    column: str
    cells: Any = None  # for the CSV file, if they are not the result


def _command(analyse: Callable[..., _Outcome]) -> Callable[..., _Outcome]:
    """Make a command of a function that takes the graph and options of its own."""

    def run(**options: Any) -> None:
        shared = _Shared(**{field.name: options.pop(field.name) for field in fields(_Shared)})
        with sb.device(shared.device) as device:
            try:
                graph = shared.read()
                result, figures, column, cells = analyse(graph, **options)
            except sb.Error as error:
                error.fix = _as_flags(error.fix)
                raise
        figures = report.of_graph(graph) | figures | {"device": str(device), "digest": sb.fingerprint(result)}
        if shared.out:
            report.write_csv(shared.out, graph, column, result if cells is None else cells)
        _print(figures, shared.as_json)

    file, *common = inspect.signature(_Shared, eval_str=True).parameters.values()
    _, *own = inspect.signature(analyse, eval_str=True).parameters.values()
    parameters = [file, *own, *common]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(analyse.__name__, help=analyse.__doc__)(run)
    return analyse


@_command
def bfs(graph: Graph, source: Source = None) -> _Outcome:
    """Count the edges from a source to each node."""
    start = _label(graph, source)
    depths = sb.graph.bfs(graph, start)
    return _Outcome(depths, {"source": start} | report.of_depths(depths), "depth")


@_command
def paths(graph: Graph, source: Source = None) -> _Outcome:
    """Find the length of the shortest path from a source to each node."""
    start = _label(graph, source)
    lengths = sb.graph.shortest_paths(graph, start)
    return _Outcome(lengths, {"source": start} | report.of_lengths(lengths), "length")


@_command
def components(graph: Graph) -> _Outcome:
    """Find the weak components. The CSV file names each by its smallest label."""
    lowest = sb.graph.components(graph)
    return _Outcome(lowest, report.of_components(lowest), "component", graph.nodes[lowest])


@_command
def pagerank(
    graph: Graph,
    damping: Annotated[float, typer.Option(help="The chance of following an edge.")] = 0.85,
    iterations: Annotated[
        int | None, typer.Option(help="Steps to take.", show_default="to convergence")
    ] = None,
) -> _Outcome:
    """Rank the nodes."""
    ranks = sb.graph.pagerank(graph, damping, iterations)
    return _Outcome(ranks, report.of_ranks(graph, ranks), "rank")


def _label(graph: Graph, given: str | None) -> Any:
    if not len(graph.nodes):
        raise sb.Error("the graph is empty, so there is no node to start from", fix="check the file")
    if given is None:
        return graph.nodes.item(0)
    return int(given) if graph.nodes.dtype != object and re.fullmatch(r"[-+]?\d{1,30}", given) else given


def _print(figures: report.Figures, as_json: bool) -> None:
    if as_json:
        keyed = {key.replace(" ", "_"): value for key, value in figures.items()}
        typer.echo(json.dumps({"format": "samebits graph 1"} | keyed, indent=2))
    else:
        typer.echo("\n".join(f"{key:<16}{_shown(value)}" for key, value in figures.items()))


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(f"{_shown(item['node'])} ({item['rank']:.6g})" for item in value)
    return ("yes" if value else "no") if isinstance(value, bool) else printable(str(value))


def _as_flags(advice: str) -> str:
    """The library's advice names keywords."""
    advice = advice.replace("header=True", "--header").replace("header=False", "--no-header")
    advice = re.sub(r"columns=\(([\d, ]+)\)", lambda m: f"--columns {m[1].replace(' ', '')}", advice)
    return re.sub(
        r'\b(columns|labels|decimal|encoding|separator)=(?:"([^"]*)")?',
        lambda m: f"--{m[1]} {m[2] or ''}".strip(),
        advice,
    )
