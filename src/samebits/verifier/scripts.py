"""Run an unchanged script in a process of its own, with a watcher on its launches."""

from __future__ import annotations

import os
import pickle
import runpy
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from samebits.runtime import devices

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# A command's exit codes
CLEAN, FOUND, SCRIPT_FAILED = range(3)


class Stop(BaseException):
    """Raised by a watcher that has seen enough. A script's `except Exception` lets it through."""


class Watcher(Protocol[T_co]):
    """It is pickled on the way to the script's process, as its findings are on the way back."""

    def watching(self) -> AbstractContextManager[None]: ...

    def findings(self) -> T_co: ...


class Outcome(NamedTuple, Generic[T]):
    findings: T | None  # None if the process died
    failure: str | None  # why the script did not run to its end


class Script(NamedTuple):
    path: Path
    arguments: Sequence[str]

    def run(self, watcher: Watcher[T], **streams: Any) -> Outcome[T]:
        """`streams` are those of `subprocess.run`."""
        with tempfile.TemporaryDirectory(prefix="samebits-") as directory:
            job = Path(directory, "job")
            job.write_bytes(pickle.dumps((self, watcher)))
            # -P keeps the working directory, whose files could hide any module, off the import path.
            command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", str(job)]
            # An MPI rank's socket to its launcher must reach the script.
            code = subprocess.run(command, close_fds=False, **streams).returncode
            if not (answer := job.with_name("answer")).exists():
                return Outcome(None, f"its process ended abruptly, with status {code}")
            outcome: Outcome[T] = pickle.loads(answer.read_bytes())
            return outcome


def serve() -> None:
    """The script's process."""
    job, process = Path(sys.argv[1]), os.getpid()
    script, watcher = pickle.loads(job.read_bytes())
    sys.argv = [str(script.path), *script.arguments]
    sys.path.insert(0, str(script.path.resolve().parent))
    failure = None
    try:
        with watcher.watching():
            runpy.run_path(str(script.path), run_name="__main__")
            devices.synchronize()
    except Stop:
        pass
    except SystemExit as end:
        if os.getpid() != process:  # a fork of the script's
            raise
        if isinstance(end.code, int):
            failure = f"it exited with status {end.code}" if end.code else None
        elif end.code is not None:
            failure = f"it exited with: {end.code}"
    except Exception as error:
        failure = f"it raised {type(error).__name__}: {getattr(error, 'why', error)}"
        _print_traceback(error)
    if os.getpid() == process:
        job.with_name("answer").write_bytes(pickle.dumps(Outcome(watcher.findings(), failure)))


def _print_traceback(error: Exception) -> None:
    """Without the frames that started the script."""
    start = error.__traceback__
    while start and start.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        start = start.tb_next
    traceback.print_exception(type(error), error, start)
