"""Run workloads and print each one's ratio: the fastest peer's time over ours."""

from __future__ import annotations

import importlib
import json
import os
import pkgutil
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import typer

import samebits as sb
from benchmarks import workloads
from benchmarks.harness import OURS, WORKLOADS, Result, measure


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Workloads or patterns; all by default.")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    save: Annotated[Path | None, typer.Option(help="Also write the figures to this JSON file.")] = None,
) -> None:
    """Time samebits beside its peers, and print a Markdown table."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_PLATFORMS", device)
    for module in pkgutil.iter_modules(workloads.__path__):
        importlib.import_module(f"{workloads.__name__}.{module.name}")
    available = [work for work in WORKLOADS if work.device == device]
    for name in names or []:
        if not any(fnmatch(work.name, name) for work in available):
            raise typer.BadParameter(f"{name!r} is none of: {', '.join(work.name for work in available)}")

    hardware = sb.device(device).describe()
    print(
        f"{hardware}\n\n| Workload | Ours, ms | Extra MB | Peers, ms | Ratio | Goal |\n|---|--:|--:|---|--:|--:|"
    )
    results = []
    for work in available:
        if any(fnmatch(work.name, name) for name in names or ["*"]):
            results.append(measure(work))
            print(_row(results[-1]), flush=True)
    if save:
        save.write_text(
            json.dumps({"version": 1, "hardware": hardware, "results": list(map(asdict, results))})
        )


def _row(result: Result) -> str:
    peers = sorted((taken, name) for name, taken in result.milliseconds.items() if name != OURS)
    listed = [f"{name} {taken:.3g}" for taken, name in peers] + [f"{name} absent" for name in result.absent]
    cells = [
        result.title,
        f"{result.milliseconds[OURS]:.3g}",
        f"{result.extra_bytes / 1e6:.1f}",
        ", ".join(listed),
        f"{result.ratio:.2f}" if result.ratio else "",
        str(result.goal or ""),
    ]
    return f"| {' | '.join(cells)} |"


typer.run(main)
