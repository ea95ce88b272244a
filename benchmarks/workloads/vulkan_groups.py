"""What it costs to do without subgroups of 32, shared memory or 64-bit atomics, on an NVIDIA GPU."""

from functools import partial

import samebits as sb
from benchmarks.harness import workload
from benchmarks.workloads.vulkan_floats import contenders

THREADS, CELLS = 1 << 22, 1 << 16
TABLE = 12_288  # words, which fill the language's 48 KiB


@sb.func
def hashed(i):
    return sb.u32(i) * sb.u32(2654435761) >> 16


@sb.kernel
def scans(out):
    value = hashed(sb.global_id())
    for _ in range(8):
        value = hashed(sb.subgroup_scan(value))
    out[sb.global_id()] = value


@sb.kernel
def lookups(out):
    table = sb.shared(TABLE, sb.u32)
    for at in range(sb.local_id(), TABLE, sb.group_size()):
        table[at] = hashed(at + sb.group_id())
    sb.barrier()
    value = hashed(sb.global_id())
    for _ in range(32):
        value = table[value % TABLE]
    out[sb.global_id()] = value


@sb.kernel
def totals(out):
    sb.atomic_add(out, hashed(sb.global_id()), out.dtype(sb.global_id()))


@sb.kernel
def maxima(out):
    sb.atomic_max(out, hashed(sb.global_id()), sb.global_id())


def launching(kernel, shape, dtype, group_size=None):
    out = sb.zeros(shape, dtype, device=sb.device())
    return lambda: kernel.launch(out, threads=THREADS, group_size=group_size), lambda: out


each_thread = partial(launching, shape=THREADS, dtype=sb.u32, group_size=256)

# A title, the program, and the profile that takes its feature away.
ROWS = {
    "subgroups": ("Eight subgroup scans", partial(each_thread, scans), "intel"),
    "shared": ("32 lookups in 48 KiB of shared memory", partial(each_thread, lookups), "amd"),
    "add": ("An i64 `atomic_add`", partial(launching, totals, CELLS, sb.i64), "intel"),
    "max": ("An i64 `atomic_max`", partial(launching, maxima, CELLS, sb.i64), "intel"),
    "exact": ("An exact f32 `atomic_add`", partial(launching, totals, CELLS, sb.f32), "intel"),
}
for row, (title, build, lacking) in ROWS.items():
    workload(f"groups-{row}", "vulkan", title, None)(partial(contenders, build, "native"))
    workload(f"groups-{row}-{lacking}", "vulkan", f"The same under `{lacking}`", None)(
        partial(contenders, build, lacking)
    )
