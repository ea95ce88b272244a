"""`samebits demo`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import Progress, TaskID

from samebits import launcher
from samebits.cli import output
from samebits.cli.demo import runoff, terrain, trials
from samebits.errors import Error
from samebits.source import counted, printable

_DIGEST_DIGITS = 32


def demo(
    picture_path: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="Where to write the picture.")
    ] = Path("runoff.png"),
    steps: Annotated[int, typer.Option(min=1, help="Time steps, of two seconds each.")] = trials.STEPS,
) -> None:
    """Rain on a real terrain, on every device here, and compare the results bit for bit.

    Under mpiexec, the ranks share one storm, on the default device.
    """
    console = output.console()
    elevation = terrain.load_elevation()
    title = "A storm over {} x {} cells of the Cumberland Mountains, Tennessee".format(*elevation.shape)
    if has_launcher := launcher.is_launched():
        from samebits import dist
        from samebits.cli.demo import ranks

        results = ranks.run(elevation, steps)
        if dist.rank():
            return
        console.print(f"{title}, on {counted(dist.size(), 'MPI rank')}", soft_wrap=True)
    else:
        console.print(title)
        results = _on_every_device(elevation, steps)

    table = output.table("device", "workers", "steps", "time", "digest", numeric=("workers", "steps", "time"))
    for trial, seconds, digest, _ in results:
        cells = trial.device, trial.workers or "-", trial.steps, f"{seconds:.3f} s", digest[:_DIGEST_DIGITS]
        table.add_row(*map(str, cells))
    console.print(table)

    if not trials.agree(results):
        raise Error(
            "runs of one length gave different bits", fix="report this table: it is a bug in samebits"
        )
    if has_launcher:
        console.print("Compare the digests with those of a run without mpiexec.")
    else:
        console.print("Runs of one length gave the same bits.", style="green")
    try:
        from samebits.cli.demo import picture
    except ImportError:
        console.print("A picture needs matplotlib: pip install 'samebits[plot]'")
    else:
        picture.draw(picture_path, elevation, results[-1].depth, minutes=steps * runoff.DT / 60)
        console.print(f"Picture: {printable(str(picture_path))}", soft_wrap=True)
    console.print(f"Source: {printable(runoff.__file__)}", soft_wrap=True)


def _on_every_device(elevation: Any, steps: int) -> list[trials.Measurement]:
    results = []
    with Progress(console=output.console(stderr=True), refresh_per_second=4) as progress:
        for trial in trials.trials(steps):
            workers = f" x {trial.workers}" if trial.workers else ""
            task = progress.add_task(f"{trial.device}{workers}, {trial.steps} steps", total=trial.steps)
            results.append(trials.run(trial, elevation, partial(_show, progress, task)))
            _show(progress, task, trial.steps)
    return results


def _show(progress: Progress, task: TaskID, done: int) -> None:
    progress.update(task, completed=done)
