"""Time each program's first call in a new process: with an empty cache, and with the one that it left."""

import os
import subprocess
import sys
import tempfile

from benchmarks.whole import PROGRAMS

FIRST_CALL = """
import copy, sys, time
import samebits as sb
from benchmarks.whole import PROGRAMS, peers
tool, name = sys.argv[1:]
function = (sb.jit if tool == "ours" else peers.with_numba)(PROGRAMS[name].function)
times = []
for arguments in [peers.arguments(name) for _ in range(2)]:
    start = time.perf_counter()
    function(*arguments)
    times.append(time.perf_counter() - start)
print(f"{times[0] - times[1]:.2f}")
"""


def first_call(tool, name, cache):
    """The seconds by which it is slower than the second."""
    command, environment = (
        [sys.executable, "-c", FIRST_CALL, tool, name],
        os.environ | {"SAMEBITS_CACHE_DIR": cache},
    )
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout.strip() or "fails"


print("| Program | First process, s | Second process, s | Numba, s |\n|---|--:|--:|--:|")
for name in sys.argv[1:] or PROGRAMS:
    with tempfile.TemporaryDirectory() as cache:
        times = [first_call(tool, name, cache) for tool in ("ours", "ours", "numba")]
    print(f"| `{name}` | {' | '.join(times)} |", flush=True)
