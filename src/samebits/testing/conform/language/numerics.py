"""The math functions and the random numbers. Their results are frozen."""

import math
from functools import partial

import numpy as np

import samebits as sb
from samebits.ir.samples import operand_samples, random_bits
from samebits.ir.types import F32, F64
from samebits.testing.conform.sections import Case

_ONE_ARGUMENT = """exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan asin acos atan
sinh cosh tanh asinh acosh atanh erf erfc""".split()
_TWO_ARGUMENTS = "pow hypot atan2".split()


def trials():
    for type_ in (F32, F64):
        yield Case(f"{type_} functions", partial(functions, type_))
    yield Case("random numbers", random_numbers)


@sb.kernel
def apply_each(functions: sb.Const, args, out):
    i = sb.global_id()
    for row, function in enumerate(functions):
        out[row, i] = function(*(arg[row, i] for arg in args))


def functions(type_):
    """At the edge values and their pairs, and at random ones of every size."""
    columns, results = operand_samples(type_, random=20_000), {}
    for names, count in ((_ONE_ARGUMENT, 1), (_TWO_ARGUMENTS, 2)):
        args = tuple(np.tile(column, (len(names), 1)) for column in columns[:count])
        out = np.zeros_like(args[0])
        apply_each.launch(tuple(getattr(math, name) for name in names), args, out, threads=out.shape[1])
        results |= zip(names, out, strict=True)
    return results


@sb.kernel
def _draw(keys, words, singles, doubles):
    i = sb.global_id()
    seed, counter = keys[0, i], (keys[1, i], i, -i)
    words[i] = sb.random.bits(seed, counter)
    singles[i] = sb.random.uniform(seed, counter, sb.f32), sb.random.normal(seed, counter, sb.f32)
    doubles[i] = sb.random.uniform(seed, counter, sb.f64), sb.random.normal(seed, counter, sb.f64)


def random_numbers():
    count = 50_001
    results = np.zeros(count, np.uint64), np.zeros((count, 2), np.float32), np.zeros((count, 2))
    _draw.launch(random_bits(2 * count, 1).reshape(2, count), *results, threads=count)
    return results
