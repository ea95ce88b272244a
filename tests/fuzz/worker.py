"""Run generated scripts in another process, so that a crash or a hang is only one more failure."""

import linecache
import multiprocessing
import os
import time
import traceback
from itertools import count

_numbers = count()


def judge(script, devices):
    """None, or what went wrong: its kind on the first line, and then the details."""
    file = f"<generated {next(_numbers)}>"
    linecache.cache[file] = (len(script), None, script.splitlines(keepends=True), file)
    names = {"__name__": "generated"}
    try:
        exec(compile(script, file, "exec"), names)
        return names["judge"](devices)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}"
        return f"{kind} {getattr(error, 'why', '')[:20]}\n{traceback.format_exc(limit=-6)}"
    finally:
        del linecache.cache[file]


def _serve(connection):
    os.environ["SAMEBITS_CACHE_SIZE"] = "0"
    from samebits.passes import pipeline

    pipeline.check_each_pass = True
    while True:
        script, devices = connection.recv()
        start = time.process_time()
        connection.send((judge(script, devices), time.process_time() - start))


class Worker:
    def __init__(self, timeout):
        self.cpu_seconds = 0.0
        self._timeout = timeout
        self._process = None

    def judge(self, script, devices):
        if not self._process:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._connection.send((script, devices))
            if not self._connection.poll(self._timeout):
                self.close()
                return f"hang\nno answer in {self._timeout} s"
            failure, seconds = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            failure, seconds = f"crash\nexit code {self._process.exitcode}", 0
        self.cpu_seconds += seconds
        if failure and failure.startswith(("crash", "DeviceError")):  # a GPU's context does not recover
            self.close()
        return failure

    def close(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None
