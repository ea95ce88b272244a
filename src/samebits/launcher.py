"""Under an MPI launcher, an uncaught exception on one rank ends the job, even before MPI has started.

The other ranks would wait for ever in MPI_Init, and MPICH's launcher heeds only a death by signal then.
"""

import atexit
import os
import signal
import stat
import sys
import time
from typing import Any

_LAST_WORDS_SECONDS = 0.2
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK")  # launchers set one of these
_has_failed = False


def is_launched() -> bool:
    return any(name in os.environ for name in _RANK_VARIABLES)


def _is_a_rank() -> bool:
    """A rank's children inherit its environment, but not its socket to the launcher."""
    if mpi := sys.modules.get("mpi4py.MPI"):
        return bool(mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1)
    try:
        return stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode) and os.environ["PMI_SIZE"] != "1"
    except (KeyError, OSError, ValueError):
        return False


def watch() -> None:
    if not is_launched():
        return
    report = sys.excepthook

    def note(*exception: Any) -> None:
        global _has_failed
        _has_failed = True
        report(*exception)

    sys.excepthook = note
    atexit.register(_end_the_job)  # the program's own clean-up is registered later, and so runs first


def pass_on_last_words() -> None:
    """Give the launcher time to print a traceback, which the end of the job would cut off."""
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(_LAST_WORDS_SECONDS)


def _end_the_job() -> None:
    if _has_failed and _is_a_rank():
        pass_on_last_words()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
