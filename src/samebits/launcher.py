"""Under an MPI launcher, no rank may leave the others waiting for it, even before it has used `sb.dist`.

An uncaught exception ends the job. The other ranks may be in MPI_Init, and MPICH's launcher heeds only a
death by signal then. A rank that ends normally starts MPI if it has not, and says through MPI's name service
that it is leaving, since a message could be taken for one of the program's.
"""

import atexit
import importlib
import linecache
import os
import re
import signal
import stat
import sys
import time
from contextlib import suppress
from types import ModuleType
from typing import Any

_LAST_WORDS_SECONDS = 0.2
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK")  # launchers set one of these
_SOMEONE_LEFT = "samebits-left"
_USE_OF_MPI = r"\b(sb|samebits)\.dist\.|\b(from|import) mpi4py\b"
_process = os.getpid()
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
    if "mpi4py.MPI" not in sys.modules and os.getpid() == _process and _is_a_rank() and _program_uses_mpi():
        with suppress(ImportError, RuntimeError):  # then it cannot start on the other ranks either
            importlib.import_module("mpi4py.MPI")  # they may be waiting in MPI_Init, which needs every rank
    announce_leaving()


def _program_uses_mpi() -> bool:
    """A launcher may also run programs that know nothing of MPI, and those must not be waited for."""
    package = sys.modules.get("samebits")
    users = [each for each in list(sys.modules.values()) if any(held is package for held in _held_by(each))]
    files = [getattr(each, "__file__", sys.argv[0]) for each in users]  # `__main__` has lost its own by now
    texts = [*sys.orig_argv, *("".join(linecache.getlines(file)) for file in files)]
    return "samebits.dist" in sys.modules or any(re.search(_USE_OF_MPI, text) for text in texts)


def _held_by(module: Any) -> list[Any]:
    return list(vars(module).values()) if type(module) is ModuleType else []


def announce_leaving() -> None:
    if (mpi := sys.modules.get("mpi4py.MPI")) and _is_a_rank() and os.getpid() == _process:
        for name in (f"{_SOMEONE_LEFT}-{mpi.COMM_WORLD.rank}", _SOMEONE_LEFT):
            with suppress(mpi.Exception):  # it is published already, or there is no such service
                mpi.Publish_name(name, "left")


def first_to_have_left(comm: Any) -> int | None:
    """The lowest rank of a communicator that has announced its end."""
    mpi = sys.modules["mpi4py.MPI"]

    def is_published(name: str) -> bool:
        with suppress(mpi.Exception):
            return bool(mpi.Lookup_name(name))
        return False

    if not is_published(_SOMEONE_LEFT):
        return None
    in_world = comm.group.Translate_ranks(None, mpi.COMM_WORLD.group)
    return next((rank for rank, each in enumerate(in_world) if is_published(f"{_SOMEONE_LEFT}-{each}")), None)
