"""Time `samebits simulate` in new processes: `python -m benchmarks.model_file FILE --until T ...`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

WARM_RUNS = 5


def seconds(cache: str) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "samebits", "simulate", *sys.argv[1:]]
    subprocess.run(
        command, env=os.environ | {"SAMEBITS_CACHE_DIR": cache}, stdout=subprocess.DEVNULL, check=True
    )
    return time.perf_counter() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        print(f"empty cache     {seconds(cache):.2f} s")
        print(f"from the cache  {statistics.median(seconds(cache) for _ in range(WARM_RUNS)):.2f} s")
