"""Start MPI, and see that no rank outlives an uncaught exception on another."""

from __future__ import annotations

import functools
import sys
from contextlib import nullcontext
from typing import Any

from samebits import launcher
from samebits.dist.departures import watching_the_start
from samebits.dist.placement import local_rank_and_count
from samebits.errors import DeviceError, LaunchError
from samebits.source import caller_span


@functools.cache
def mpi() -> Any:
    """The module `mpi4py.MPI`."""
    _, ranks_here = local_rank_and_count() or (0, 1)
    try:
        with nullcontext() if "mpi4py.MPI" in sys.modules else watching_the_start(ranks_here):
            from mpi4py import MPI
    except ModuleNotFoundError:
        fix = "install the `mpi` extra: pip install 'samebits[mpi]'"
        raise DeviceError("sb.dist needs mpi4py, which is not installed", caller_span(), fix) from None
    except (ImportError, RuntimeError) as error:
        fix = "load your cluster's MPI module, or install an MPI library: pip install mpich"
        raise DeviceError(f"mpi4py cannot start: {error}".splitlines()[0], caller_span(), fix) from error
    if MPI.COMM_WORLD.size > 1:
        sys.excepthook = functools.partial(_end_the_job, sys.excepthook)
    return MPI


def _end_the_job(report: Any, *exception: Any) -> None:
    report(*exception)
    if not mpi().Is_finalized():
        launcher.pass_on_last_words()
        mpi().COMM_WORLD.Abort(1)


def communicator(comm: Any) -> Any:
    if comm is None:
        return mpi().COMM_WORLD
    if not isinstance(comm, mpi().Intracomm) or not comm:
        why = f"`comm` is a `{type(comm).__name__}`, not a communicator that holds this rank"
        raise LaunchError(why, caller_span(), "pass an mpi4py intracommunicator, or leave out comm=")
    return comm
