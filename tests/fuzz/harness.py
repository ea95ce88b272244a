"""Compare a kernel with the reference. Arguments: devices' names, or ptx or spirv to assemble only."""

import math
import os
import subprocess
import sys  # noqa: F401
from contextlib import ExitStack
from unittest import mock

import numpy as np

import samebits as sb
from samebits.backends.cpu.targets import runnable_targets
from samebits.backends.llvm import outlining

# These give a small launch the code that only a long kernel or a huge array would get.
SMALL_LIMITS = {
    "samebits.backends.llvm.outlining": {"LONGEST_WHOLE": 0},
    "samebits.backends.cpu.streaming": {"LEAST_BYTES": 0, "SHORTEST_ROW": 0, "READ_PER_WRITTEN": 0},
    "samebits.backends.cpu.strips": {"CACHE_BYTES": 0},
    "samebits.backends.cpu.jobs": {
        "_THREADS_PER_CELL": 1,
        "_ROOMS": (4, 64),
        "_LEAST_FAR_BYTES": 1,
        "_LEAST_CELLS_FOR_LANES": 1,
    },
    "samebits.backends.gpu.launches": {"_TALLY_LEAST_THREADS": 0},
    "samebits.passes.gpu.coarsening": {"_LEAST_THREADS": 0, "_LEAST_ROW": 32, "_FEWEST_ROWS": 4},
    "samebits.passes.gpu.unnesting": {"_DEEPEST_KEPT": 2, "_MOST_EXITS": 2},
}
# For each form of code, tools that each read what the one before wrote.
CHECKERS = {
    "ptx": [["ptxas", "-arch=sm_80", "-O0", "-o", os.devnull, "-"]],
    "spirv": [
        ["spirv-as", "--target-env", "vulkan1.2", "-o", "-", "-"],
        ["spirv-val", "--target-env", "vulkan1.2", "-"],
    ],
}


def values(seed, dtype, count):
    """A mix of small numbers, edge values and random bits."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(count) < rng.choice([0.05, 0.5, 0.95])
    size, is_integer = min(count, 4099), dtype.kind in "iu"
    bits = rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
    with np.errstate(all="ignore"):
        if is_integer:
            small = rng.integers(-3, 40, size).astype(dtype)
            powers = np.uint64(1) << rng.choice([0, 7, 8, 15, 16, 30, 31, 32, 63], size).astype(np.uint64)
            edges = (powers + rng.integers(-2, 2, size).astype(np.uint64)).astype(dtype)
        else:
            small = rng.normal(0, 8, size).astype(dtype)
            special = [0, math.inf, math.nan, 1, 0.5, 2.5, 2**31, 2**63, 65520, 1e-7, 1e-40, 1e-310]
            edges = (rng.choice(special, size) * rng.choice([-1, 1], size)).astype(dtype)
            payloads = bits.view(f"u{dtype.itemsize}") | np.array(math.inf, dtype).view(f"u{dtype.itemsize}")
            edges = np.where(rng.random(size) < 0.2, payloads.view(dtype), edges)
    draw = rng.random(size) / rng.choice([0.02, 0.3, 1])
    return np.resize(np.where(draw < 0.5, edges, np.where(draw < 1, bits, small)), count)


def array(seed, dtype, shape, order="C", step=1, margin=0):
    """A view into a larger buffer, all of which is compared, so that a stray store shows."""
    whole = [extent * abs(step) + 2 * margin for extent in shape]
    buffer = values(seed, dtype, math.prod(whole)).copy().reshape(whole, order=order)
    return buffer[(*(slice(margin, extent - margin) for extent in whole),)][..., ::step][
        (*map(slice, shape),)
    ]


def outcome(kernel, arguments, threads, group_size, device):
    """The fault's text, if any, and each array's whole buffer."""
    named, fault = arguments(), None
    try:
        kernel.launch(*named.values(), threads=threads, group_size=group_size, device=device)
        sb.synchronize()
    except (sb.BoundsError, sb.LaunchError) as error:
        if not error.why.startswith("thread "):
            raise
        fault = str(error)
    return fault, {name: item.base for name, item in named.items() if isinstance(item, np.ndarray)}


def complaint_about(code, form):
    """What the first of the form's tools to refuse the code says, if any does."""
    code = code.encode()
    for command in CHECKERS[form]:
        result = subprocess.run(command, input=code, capture_output=True)
        if result.returncode:
            return f"{command[0]} refuses the code\n{result.stderr.decode()}"
        code = result.stdout
    return None


def compare(kernel, arguments, threads, group_size, cpu, devices):
    """None, or the first difference: its kind on one line, and then its details."""
    target, longest_region = cpu
    os.environ["SAMEBITS_CPU_TARGET"] = target if target in runnable_targets() else "host"
    with ExitStack() as patches:
        patches.enter_context(
            mock.patch.object(outlining, "LONGEST_REGION", longest_region or outlining.LONGEST_REGION)
        )
        for module, limits in SMALL_LIMITS.items() if longest_region else ():
            patches.enter_context(mock.patch.multiple(module, **limits))
        return _first_difference(kernel, arguments, threads, group_size, devices)


def _first_difference(kernel, arguments, threads, group_size, devices):
    expected = None
    for device in devices:
        if device in CHECKERS:
            code = kernel.source(*arguments().values(), threads=threads, group_size=group_size, form=device)
            if complaint := complaint_about(code, device):
                return complaint
            continue
        expected = expected or outcome(kernel, arguments, threads, group_size, "reference")
        fault, buffers = outcome(kernel, arguments, threads, group_size, device)
        if fault != expected[0]:
            return f"{device} reports another fault\nreference: {expected[0]}\n{device}: {fault}"
        for name, got in buffers.items():
            want, got = (buffer.view(f"u{got.itemsize}") for buffer in (expected[1][name], got))
            if len(wrong := np.flatnonzero(want != got)):
                return (
                    f"{device} gives other bytes\n{len(wrong)} of {got.size} in the buffer of {name}, first "
                    f"at {wrong[0]}: reference {want[wrong[0]]:#x}, {device} {got[wrong[0]]:#x}"
                )
    return None
