"""Run workloads and print each one's ratio: the fastest peer's time over ours."""

from __future__ import annotations

import importlib
import os
import pkgutil
import traceback
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import typer

import samebits as sb
from benchmarks import workloads
from benchmarks.figures import TABLE_HEAD, row_of, store
from benchmarks.harness import ROUNDS, WORKLOADS, measure, prepare


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Workloads or patterns; all by default.")] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or vulkan.")] = "cpu",
    rounds: Annotated[int, typer.Option(min=1, help="How many turns each contender takes.")] = ROUNDS,
    save: Annotated[Path | None, typer.Option(help="Also put the figures into this JSON file.")] = None,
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
    print(f"{hardware}\n\n{TABLE_HEAD}")
    failed = []
    for work in available:
        if any(fnmatch(work.name, name) for name in names or ["*"]):
            try:
                result, contenders = prepare(work)
                result.milliseconds = measure(contenders, device, rounds)
                del contenders  # and with them their arrays
            except Exception:  # a peer's trouble must not cost the other rows
                traceback.print_exc()
                failed.append(work.name)
                continue
            print(row_of(result), flush=True)
            if save:
                store(save, hardware, result, order=[each.name for each in available])
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")


typer.run(main)
