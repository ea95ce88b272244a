"""Compare random kernels with the same lines in plain Python, and print each one that differs."""

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from frontend.snippets import define
from fuzz import array_programs
from fuzz.typed_programs import TYPES, WIDENED, Program

import samebits as sb

THREADS, LOG = 24, 256

_KERNEL = """
@sb.kernel
def kernel(log, arrays):
    i = sb.global_id()
    note(log[i], main(log[i], tuple(array[i] for array in arrays)))
"""


_ARRAY_KERNEL = """
@sb.kernel
def kernel(x, y, m, line, cells, log):
    i = sb.global_id()
    main(i, x[i], y[i], m[i], line[i], cells[i], log[i])
"""


def inputs(seed):
    """Integers over their whole range and floats with all their digits, so that any lost bit shows."""
    rng, arrays = np.random.default_rng(seed), []
    for dtype in (np.dtype(getattr(sb, name)) for name in TYPES):
        if dtype.kind == "f":
            numbers = rng.normal(0, 3, (THREADS, 3)).astype(dtype)
        else:
            numbers = rng.integers(
                np.iinfo(dtype).min, np.iinfo(dtype).max, (THREADS, 3), dtype, endpoint=True
            )
        arrays.append(np.where(rng.random(numbers.shape) < 0.1, 0, numbers))
    return tuple(arrays)


def in_python(text, arrays):
    text = text.replace(WIDENED, "np.int64(0)").replace("sb.unroll", "").replace("@sb.func", "")
    names, log = define(text, NamedTuple=NamedTuple), np.zeros((THREADS, LOG))
    with np.errstate(all="ignore"):
        for i in range(THREADS):
            names["note"](log[i], names["main"](log[i], tuple(array[i] for array in arrays)))
    return log


def judge(program, arrays, device):
    """One of "same", "refused" and "wrong", and what was seen."""
    expected, log = in_python(program.text, arrays), np.zeros((THREADS, LOG))
    kernel = define(program.text + _KERNEL, NamedTuple=NamedTuple)["kernel"]
    try:
        kernel.launch(log, arrays, threads=THREADS, device=device)
        sb.synchronize()
    except (sb.CompileError, sb.LaunchError) as error:
        return "refused", str(error)
    for thread, at in np.argwhere((log != expected) & ~(np.isnan(log) & np.isnan(expected))):
        return (
            "wrong",
            f"thread {thread}, note {at - 1}: {log[thread, at]!r}, but {expected[thread, at]!r} in Python",
        )
    return "same", ""


def judge_types(seed, device):
    program = Program(seed)
    verdict, seen = judge(program, inputs(seed), device)
    return (
        "refused without cause" if verdict == "refused" and not program.may_be_refused else verdict,
        seen,
        program,
    )


def judge_arrays(seed, device):
    program = array_programs.ArrayProgram(seed)
    expected, got = array_programs.arguments(seed), array_programs.arguments(seed)
    text = program.text.replace("sb.unroll", "").replace("@sb.func", "").replace("sb.atomic_add", "add_at")
    text = text.replace(array_programs.READ_FIRST, ".copy()")
    main = define(text, add_at=lambda array, at, value: np.add.at(array, at, value.copy()))["main"]
    with np.errstate(all="ignore"):
        for i in range(array_programs.THREADS):
            main(i, **{name: array[i] for name, array in expected.items()})
    try:
        kernel = define(program.text + _ARRAY_KERNEL)["kernel"]
        kernel.launch(**got, threads=array_programs.THREADS, device=device)
        sb.synchronize()
    except sb.Error as error:
        return "refused" if program.cause in error.why else "refused without cause", str(error), program
    for name, array in got.items():
        for index in np.argwhere(array != expected[name]).tolist():
            return (
                "wrong",
                f"{name}{index} is {array[*index]}, but {expected[name][*index]} in Python",
                program,
            )
    return "same", "", program


def campaign(seeds, device, judge_seed=judge_types):
    """How often each verdict came, and a report on each kernel that is wrong or is refused without cause."""
    verdicts, reports = Counter(), []
    for seed in seeds:
        verdict, seen, program = judge_seed(seed, device)
        verdicts[verdict] += 1
        if verdict not in ("same", "refused"):
            reports.append(f"seed {seed} is {verdict}: {seen}\n\n" + "\n\n".join(program.definitions))
    return verdicts, reports


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:1000", help="A:B, without B")
    parser.add_argument("--device", default="reference")
    parser.add_argument("--arrays", action="store_true", help="kernels on small arrays, and not on numbers")
    parser.add_argument("--show", type=int, default=3, help="how many of the shortest failures to print")
    options = parser.parse_args()
    seeds = range(*map(int, options.seeds.split(":")))
    verdicts, reports = campaign(seeds, options.device, judge_arrays if options.arrays else judge_types)
    print(*sorted(reports, key=len)[: options.show], dict(verdicts), sep="\n\n=====\n")
    return int(bool(reports))


if __name__ == "__main__":
    sys.exit(main())
