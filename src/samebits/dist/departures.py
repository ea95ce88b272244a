"""Notice a rank that ends before it has imported samebits, which the others would wait for without end.

While MPI is starting, it holds Python's lock, so a second process keeps watch: this file, run as a script.
Once MPI has started, a rank that leaves says so through MPI's name service (see `samebits.launcher`).
"""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

# The processes that start a host's ranks, in MPICH and in Open MPI
_LAUNCHERS = (b"hydra_pmi_proxy", b"mpiexec", b"mpirun", b"prterun", b"prted", b"orterun", b"orted")
_PROCESSES = Path("/proc")  # only Linux has it
_PATIENCE = 3  # seconds for which a rank must be missing, since its launcher may still be starting it
_MESSAGE = (
    "samebits: a rank ended before its first call of sb.dist, so MPI cannot start\n"
    "fix: call sb.dist.rank() on every rank before any of them can exit"
)


class _Process(NamedTuple):
    name: bytes
    parent: int


@contextmanager
def watching_the_start(ranks_here: int) -> Iterator[None]:
    """Around the start of MPI. Launchers ignore such a rank, but end a job if one dies by a signal."""
    if ranks_here == 1 or not _PROCESSES.is_dir():
        yield
        return
    command = [sys.executable, "-I", "-S", __file__, str(ranks_here)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def _watch(ranks_here: int) -> None:
    rank, missing_for = os.getppid(), 0
    while not select.select([sys.stdin], [], [], 1)[0]:  # which is closed if the rank dies
        processes, launcher = _live_processes(), rank
        while launcher in processes and processes[launcher].name not in _LAUNCHERS:
            launcher = processes[launcher].parent
        if launcher not in processes:
            return
        alive = sum(process.parent == launcher for process in processes.values())
        missing_for = missing_for + 1 if alive < ranks_here else 0
        if missing_for == _PATIENCE:
            print(_MESSAGE, file=sys.stderr, flush=True)
            time.sleep(0.2)  # for the launcher to pass that on
            os.kill(rank, signal.SIGKILL)
            return


def _live_processes() -> dict[int, _Process]:
    processes = {}
    for file in _PROCESSES.glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            name, rest = file.read_bytes().partition(b"(")[2].rsplit(b")", 1)
            state, parent, *_ = rest.split()
            if state != b"Z":
                processes[int(file.parent.name)] = _Process(name, int(parent))
    return processes


if __name__ == "__main__":
    _watch(int(sys.argv[1]))
