"""Run an unchanged script in a process of its own, with a watcher on its launches."""

from __future__ import annotations

import atexit
import functools
import multiprocessing
import os
import pickle
import runpy
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, NoReturn, Protocol, TypeVar

from samebits.locking import Lock
from samebits.runtime import devices
from samebits.runtime.watching import Watch
from samebits.testing.races import children

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# A command's exit codes
CLEAN, FOUND, NO_VERDICT = range(3)


class _Stop(BaseException):
    """A script's `except Exception` lets it through."""


class Watcher(Protocol[T_co]):
    """It is pickled on the way to the script's process, as its findings are on the way back."""

    def start(self) -> None:
        """Watch until the process ends."""

    def findings(self) -> T_co: ...


class ScriptOutcome(NamedTuple, Generic[T]):
    findings: T | None  # None if the process died
    failure: str | None  # why the script did not run to its end


class UserScript(NamedTuple):
    path: Path
    arguments: Sequence[str]

    def run(self, watcher: Watcher[T], **streams: Any) -> ScriptOutcome[T]:
        """`streams` are those of `subprocess.run`."""
        with tempfile.TemporaryDirectory(prefix="samebits-") as directory:
            job = Path(directory, "job")
            job.write_bytes(pickle.dumps((self, watcher)))
            # -P keeps the working directory, whose files could hide any module, off the import path.
            command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", str(job)]
            # An MPI rank's socket to its launcher must reach the script.
            code = subprocess.run(command, close_fds=False, **streams).returncode
            if not (answer := job.with_name("answer")).exists():
                return ScriptOutcome(None, f"its process ended abruptly, with status {code}")
            outcome: ScriptOutcome[T] = pickle.loads(answer.read_bytes())
            return outcome


class _ScriptProcess:
    """The script's process."""

    def __init__(self, file: Path) -> None:
        self._file, self._process = file, os.getpid()
        self._script, self._watcher = pickle.loads(file.read_bytes())
        self._failure: str | None = "it was interrupted"

    def run(self) -> None:
        path = self._script.path
        sys.argv = [str(path), *self._script.arguments]
        sys.path.insert(0, str(path.resolve().parent))
        self._watcher.start()
        atexit.register(self._answer)  # by then the script's threads have ended, and its clean-up is done
        try:
            runpy.run_path(str(path), run_name="__main__")
            devices.synchronize()
            self._failure = None
        except _Stop:
            self._failure = None
        except SystemExit as end:
            if os.getpid() != self._process:  # a fork of the script's
                raise
            if isinstance(end.code, int):
                self._failure = f"it exited with status {end.code}" if end.code else None
            else:
                self._failure = None if end.code is None else f"it exited with: {end.code}"
        except Exception as error:
            self._failure = f"it raised {type(error).__name__}: {getattr(error, 'why', error)}"
            _print_traceback(error)

    def _answer(self) -> None:
        if os.getpid() == self._process:
            outcome = ScriptOutcome(self._watcher.findings(), self._failure)
            self._file.with_name("answer").write_bytes(pickle.dumps(outcome))

    def end_at_once(self) -> NoReturn:
        with _ENDING:
            self._failure = None
            self._answer()
            for child in multiprocessing.active_children():
                child.terminate()
            children.remove_directory()
            sys.stdout.flush()
            os._exit(0)


_ENDING = Lock()


@functools.cache
def _job() -> _ScriptProcess:
    return _ScriptProcess(Path(sys.argv[1]))


def serve() -> None:
    _job().run()


def stop() -> NoReturn:
    """End the script, for a watcher that has seen enough."""
    main = threading.main_thread()
    if threading.current_thread() is main and all(t is main or t.daemon for t in threading.enumerate()):
        raise _Stop from None
    _job().end_at_once()  # its threads could wait for each other without end


def watch_this_process(watch: Watch) -> None:
    for variable, value in watch.open().items():
        variable.set(value)


def _print_traceback(error: Exception) -> None:
    """Without the frames that started the script."""
    start = error.__traceback__
    while start and start.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        start = start.tb_next
    traceback.print_exception(type(error), error, start)
