"""The scratch memory of exact sums. Run `python -m benchmarks.memory`, or add `cuda`. It needs Linux."""

import sys
import time
from pathlib import Path

import numpy as np

import samebits as sb
from benchmarks.workloads.numerics_cpu import scatter_add

CELLS = 1 << 22
IDLE_SECONDS = 1.5


def resident_bytes():
    """The most since the last call, and those now."""
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    Path("/proc/self/clear_refs").write_text("5", encoding="utf-8")
    return tuple(int(status.split(field)[1].split()[0]) << 10 for field in ("VmHWM:", "VmRSS:"))


def main(device="cpu"):
    in_use = sb.device(device).queue.pool.take_peak_bytes if device == "cuda" else resident_bytes
    rng, cells = np.random.default_rng(0), sb.full(CELLS, 1.0, sb.f64, device=device)
    print(sb.device(device).describe())
    for title, count, binades in ("1,000", 1000, 0), ("2^22", CELLS, 0), ("2^22, of any size", CELLS, 1000):
        addends = np.ldexp(rng.standard_normal(count), rng.integers(-binades, binades + 1, count))
        given = [sb.asarray(each, device=device) for each in (rng.integers(0, CELLS, count), addends)]
        scatter_add.launch(*given, cells, threads=count)  # compiles
        time.sleep(IDLE_SECONDS)
        before = in_use()[1]
        scatter_add.launch(*given, cells, threads=count)
        peak, after = in_use()
        print(f"{title}: {(peak - before) / CELLS:.1f} bytes a cell, then {(after - before) / CELLS:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
