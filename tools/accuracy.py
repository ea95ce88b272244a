"""Measure the worst error of each math function, and compare its bits between devices.

    PYTHONPATH=src python tools/accuracy.py --devices cpu,cuda --jobs 16 --out results

Every f32 input: a kernel judges each one-argument f32 function against its f64 twin, on the last device
named. The other devices only compute the digest, since equal results have equal errors.

Samples: the f64 and the two-argument functions are screened against the C library's long double. mpmath
then measures the worst cases, which give the figure, and a share of the rest, which checks the screen.

tools/accuracy.json holds the golden digests. A run with its --stride, --samples and --parts must give them.
"""

import argparse
import ctypes
import ctypes.util
import hashlib
import json
import math
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from math_cases import TWO_ARGUMENTS, TYPES, ULP_LIMITS, inputs, ulp_error

import samebits as sb

GOLDEN = Path(__file__).with_suffix(".json")
THREADS = 1 << 16
MEASURED = 150  # by mpmath in each batch: so many of the worst, and as many others


class Task(NamedTuple):
    """One of `parts` equal shares of a sweep. `size` is a stride, or a count of samples."""

    name: str
    type: str
    device: str
    judges: bool
    part: int
    parts: int
    size: int

    @property
    def is_exhaustive(self):
        return self.type == "f32" and self.name not in TWO_ARGUMENTS


class Result(NamedTuple):
    digest: str
    count: int
    error: float
    worst: tuple


@sb.func
def single_ulps(got, exact):
    """How far an f32 is from an f64, by `ulp_error`'s rule; infinite if a NaN or a zero's sign is wrong."""
    if math.isnan(exact) or math.isnan(got) or math.copysign(1.0, exact) != math.copysign(1.0, got):
        return sb.f64(0 if math.isnan(exact) and sb.bitcast(got, sb.u32) == 0x7FC00000 else math.inf)
    size = min(abs(exact), 2.0**128)
    exponent = min(max(sb.bitcast(size, sb.i64) >> 52, 1023 - 126), 1023 + 127)
    return abs(min(sb.f64(abs(got)), 2.0**128) - size) * sb.bitcast((2046 + 23 - exponent) << 52, sb.f64)


@sb.kernel
def sweep(function: sb.Const, judges: sb.Const, first, step, sums, errors, worst):
    thread = sb.global_id()
    total, error, at = sb.u64(0), sb.f64(0), sb.u32(0)
    for start in range(first, 1 << 32, step * THREADS):
        if thread >= sb.cdiv((1 << 32) - start, step):
            break
        pattern = sb.u32(start) + sb.u32(thread) * sb.u32(step)
        x = sb.bitcast(pattern, sb.f32)
        got = function(x)
        # Any one changed result changes the sum, by an amount that depends on its input.
        mixed = (sb.bitcast(got, sb.u32) ^ pattern * 0x9E3779B1) * 0x85EBCA6B
        total += sb.u64(mixed ^ mixed >> 15)
        if judges:
            ulps = single_ulps(got, function(sb.f64(x)))
            if ulps > error:
                error, at = ulps, pattern
    sums[thread], errors[thread], worst[thread] = total, error, at


@sb.kernel
def apply(function: sb.Const, args, out):
    i = sb.global_id()
    out[i] = function(*(arg[i] for arg in args))


def _device(task):
    return sb.device("cpu", workers=1) if task.device == "cpu" else sb.device(task.device)


def _exhaust(task):
    first, step = task.part * task.size, task.parts * task.size
    sums, errors, worst = (np.zeros(THREADS, dtype) for dtype in (np.uint64, np.float64, np.uint32))
    function = getattr(math, task.name)
    sweep.launch(
        function, task.judges, first, step, sums, errors, worst, threads=THREADS, device=_device(task)
    )
    count = len(range(first, 1 << 32, step))
    return Result(
        sb.fingerprint(sums), count, errors.max(), (float(worst.view(np.float32)[errors.argmax()]),)
    )


class _LongDouble(ctypes.c_longdouble):
    """A subclass, which ctypes does not turn into a Python float."""


def _in_long_double(name, args):
    if hasattr(np, name):
        return getattr(np, name)(*(arg.astype(np.longdouble) for arg in args))
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), f"{name}l")
    function.argtypes, function.restype = [ctypes.c_longdouble], _LongDouble
    return np.frombuffer(b"".join(map(function, args[0].tolist())), np.longdouble)


def _screen(name, got, args):
    info = np.finfo(got.dtype)
    top = np.ldexp(np.longdouble(1), info.maxexp)
    with np.errstate(all="ignore"):
        exact = _in_long_double(name, [arg * 1 for arg in args])  # quiet NaNs: C has no rule for others
        size = np.minimum(abs(exact), top)
        exponent = np.clip(
            np.where(size == 0, info.minexp, np.frexp(size)[1] - 1), info.minexp, info.maxexp - 1
        )
        errors = np.ldexp(abs(np.minimum(abs(got), top) - size), info.nmant - exponent).astype(np.float64)
    errors[np.isnan(got) | (np.signbit(got) != np.signbit(exact))] = np.inf
    unsigned = f"u{got.itemsize}"
    is_canonical = got.view(unsigned) == got.dtype.type(np.nan).view(unsigned)
    return np.where(np.isnan(exact), np.where(is_canonical, 0, np.inf), errors)


def _sample(task):
    args = inputs(task.name, TYPES[task.type], task.size // task.parts, seed=task.part)
    got = np.empty_like(args[0])
    apply.launch(getattr(math, task.name), tuple(args), got, threads=len(got), device=_device(task))
    if not task.judges:
        return Result(sb.fingerprint(got), len(got), 0.0, ())
    errors = _screen(task.name, got, args)
    is_ordinary = (np.isfinite(args) & np.not_equal(args, 0)).all(0)
    inexact = np.flatnonzero(is_ordinary & (errors > 0.001) & (errors < np.inf))
    ranked = inexact[np.argsort(errors[inexact])]
    for at in {*ranked[-MEASURED:], *inexact[:: len(inexact) // MEASURED + 1]}:
        measured = ulp_error(task.name, got[at], *(arg[at] for arg in args))
        if abs(measured - errors[at]) > 0.02:
            raise AssertionError(f"long double and mpmath disagree on {task.name}{[arg[at] for arg in args]}")
        errors[at] = measured
    at = errors.argmax()
    return Result(sb.fingerprint(got), len(got), errors[at], tuple(float(arg[at]) for arg in args))


def run(task):
    return _exhaust(task) if task.is_exhaustive else _sample(task)


def plan(options):
    """Every sweep's first share comes first, so that one cut short has still covered the whole range."""
    for part in range(options.parts):
        for name in options.functions:
            for type_ in options.types:
                for device in options.devices:
                    task = Task(name, type_, device, device == options.devices[-1], part, options.parts, 0)
                    yield task._replace(size=options.stride if task.is_exhaustive else options.samples)


def run_all(options):
    """The results so far, now and then and at the end. GPUs have their own pool: each context is costly."""
    deadline, spawn = time.monotonic() + options.seconds, multiprocessing.get_context("spawn")
    on_gpu = any(device.startswith("cuda") for device in options.devices)
    with spawn.Pool(options.jobs) as host, spawn.Pool(max(options.jobs // 2 * on_gpu, 1)) as gpu:
        pending = {
            t: (gpu if t.device.startswith("cuda") else host).apply_async(run, [t]) for t in plan(options)
        }
        results = {}
        while pending and time.monotonic() < deadline:
            time.sleep(1)
            for task in [task for task, outcome in pending.items() if outcome.ready()]:
                try:
                    results[task] = pending.pop(task).get()
                except Exception as error:
                    print(f"{task} failed: {error}", file=sys.stderr)
            yield results


def summarize(results, options):
    """One row for each sweep, over the shares that every device finished."""
    shares = defaultdict(lambda: defaultdict(dict))
    for task in filter(results.__contains__, plan(options)):
        shares[task.name, task.type][task.part][task.device] = results[task]
    for (name, type_), parts in shares.items():
        whole = [part for part in parts.values() if len(part) == len(options.devices)]
        judged = [part[options.devices[-1]] for part in whole]
        if judged:
            worst = max(judged, key=lambda result: result.error)
            digests = {d: "".join(part[d].digest for part in whole).encode() for d in options.devices}
            yield {
                "function": name,
                "type": type_,
                "inputs": sum(result.count for result in judged),
                "is_complete": len(whole) == options.parts,
                "ulps": float(worst.error),
                "at": [value.hex() for value in worst.worst],
                "digests": {device: hashlib.sha256(text).hexdigest() for device, text in digests.items()},
            }


def markdown(rows):
    errors = {
        (row["function"], row["type"]): f"{math.ceil(min(row['ulps'], 1e9) * 100) / 100:.2f}" for row in rows
    }
    lines = ["| Function | Limit | f32 | f64 |", "|---|---|---|---|"]
    for name in dict.fromkeys(row["function"] for row in rows):
        lines.append(
            f"| `{name}` | {ULP_LIMITS[name]} | {' | '.join(errors.get((name, t), '') for t in TYPES)} |"
        )
    return "\n".join(lines) + "\n"


def parse_options():
    def names(text):
        return text.split(",")

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--devices", type=names, default=["cpu"], help="the last one judges")
    parser.add_argument("--functions", type=names, default=list(ULP_LIMITS))
    parser.add_argument("--types", type=names, default=list(TYPES))
    parser.add_argument("--stride", type=int, default=1, help="take every n-th f32; an odd n is best")
    parser.add_argument("--samples", type=int, default=4_000_000, help="for each sampled function")
    parser.add_argument("--parts", type=int, default=4, help="the tasks that each sweep is split into")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=86_400, help="stop then, and report what is done")
    parser.add_argument("--out", type=Path, help="a folder for accuracy.json and accuracy.md")
    options = parser.parse_args()
    if unknown := {*options.functions} - {*ULP_LIMITS} | {*options.types} - {*TYPES}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if np.finfo(np.longdouble).nmant < 63:
        parser.error("this needs a long double that is wider than f64, as on Linux")
    return options


def sizes(options):
    return {"stride": options.stride, "samples": options.samples, "parts": options.parts}


def save(rows, options):
    options.out.mkdir(parents=True, exist_ok=True)
    hardware = {name: sb.device(name).describe() for name in options.devices}
    sweeps = ",\n".join(map(json.dumps, rows))
    head = json.dumps({"version": 1, "sizes": sizes(options), "hardware": hardware})[:-1]
    (options.out / "accuracy.json").write_text(f'{head}, "sweeps": [\n{sweeps}\n]}}\n')
    (options.out / "accuracy.md").write_text(markdown(rows))


def golden_digests(options):
    golden = json.loads(GOLDEN.read_text())
    rows = golden["sweeps"] if golden["sizes"] == sizes(options) else []
    return {(row["function"], row["type"]): row["digests"]["cpu"] for row in rows}


def main():
    options, rows, failed = parse_options(), [], False
    golden = golden_digests(options)
    for results in run_all(options):
        rows = list(summarize(results, options))
        if options.out:
            save(rows, options)
    for row in rows:
        faults = ["PAST THE LIMIT"] * (not row["ulps"] < ULP_LIMITS[row["function"]])
        faults += ["DEVICES DIFFER"] * (len({*row["digests"].values()}) > 1)
        if row["is_complete"] and (expected := golden.get((row["function"], row["type"]))):
            faults += ["NOT THE GOLDEN DIGEST"] * ({*row["digests"].values()} != {expected})
        failed |= bool(faults)
        digests = " ".join(f"{device}={digest[:12]}" for device, digest in row["digests"].items())
        at = ", ".join(f"{float.fromhex(value):.9g}" for value in row["at"])
        print(
            f"{row['function']:6}{row['type']} {row['ulps']:.3f} ULP in {row['inputs']:>13,}",
            digests,
            at,
            *faults,
        )
    unfinished = len(options.functions) * len(options.types) - sum(row["is_complete"] for row in rows)
    print(f"{unfinished} sweeps did not finish" if unfinished else "all sweeps finished")
    sys.exit(failed or bool(unfinished))


if __name__ == "__main__":
    main()
