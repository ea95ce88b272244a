"""Complex arithmetic, functions and primitives. Their results are frozen."""

from functools import partial

import numpy as np

import samebits as sb
from samebits.ir.samples import operand_samples, random_bits
from samebits.ir.types import C64, C128
from samebits.testing.conform.language.numerics import apply_each
from samebits.testing.conform.sections import Case

_ONE_ARGUMENT = """reciprocal square sign sqrt exp exp2 expm1 log log2 log10 log1p
sin cos tan sinh cosh tanh abs angle""".split()
_TWO_ARGUMENTS = "multiply divide power".split()


def trials():
    for type_ in (C64, C128):
        yield Case(f"{type_} functions", partial(functions, type_))
        yield Case(f"{type_} primitives", partial(primitives, type_))


def moderate(type_, count, seed):
    """Each part is below 2 in size."""
    whole = random_bits(2 * count, seed).view(np.int64) >> 40
    return (whole * 2.0**-22).astype(type_.part.dtype).view(type_.dtype)


def functions(type_):
    """At all pairs of edge values as the two parts, at random ones of every size, and at moderate ones."""
    edges = np.stack(operand_samples(type_.part, random=2000)[:2], axis=-1).view(type_.dtype)[:, 0]
    columns = [
        np.concatenate([z, moderate(type_, 2000, seed)]) for seed, z in enumerate((edges, edges[::-1]))
    ]
    results = {}
    for names, count in ((_ONE_ARGUMENT, 1), (_TWO_ARGUMENTS, 2)):
        args = tuple(np.tile(column, (len(names), 1)) for column in columns[:count])
        out = np.zeros_like(args[0])
        apply_each.launch(tuple(getattr(np, name) for name in names), args, out, threads=out.shape[1])
        results |= zip(names, out, strict=True)
    return results


def primitives(type_):
    z = moderate(type_, 40 * 37, 2).reshape(40, 37)
    return sb.ops.sum(z), sb.ops.prod(z[:, :9], axis=1), sb.ops.matmul(z, z.T)
