"""A fold: what a reduction or a scan reads, and how it combines that.

A reader is a helper `read(operands, at, position)`. `operands` is a tuple whose first array gives the shape,
`at` is an index into that shape, and `position` counts along the line that is being folded. A reader leaves
faults to a helper `check(operands, indices)`, since a branch between loads makes each wait for the last.
"""

import functools

import numpy as np

import samebits as sb
from samebits.locking import cached_property

OPS = ("sum", "prod", "min", "max", "and", "or", "xor")


@sb.func
def element(operands, at, position):
    return operands[0][at]


@sb.func
def _is_one(z):
    """A product passes over a factor of 1 + 0j, which would alter infinities and the signs of zeros."""
    return (z.real == 1) & (z.imag == 0) & (np.copysign(1, z.imag) > 0)


class Fold:
    """A compile-time constant, compared by identity: get one from `fold_of`."""

    def __init__(self, op, dtype, read, serial, check):
        self.op = op
        self.dtype = dtype
        self.type = dtype.type
        self.read = read
        self.check = check
        rounds = dtype.kind in "fc" and op in ("sum", "prod")
        self.by_tree = rounds and not serial
        self.serial = rounds and serial
        self.any_order = not rounds
        self.empty = self.type(_identity(op, dtype))  # the result of no terms
        self.neutral = -self.type(0) if rounds and op == "sum" else self.empty  # changes no bit

    @cached_property
    def of_totals(self):
        """The fold that finishes this one's partial totals."""
        return fold_of(self.op, self.dtype)

    @sb.func
    def term(self, operands, at, position):
        if self.check is not None:
            self.check(operands, (at,))
        return self.type(self.read(operands, at, position))

    @sb.func
    def terms(self, operands, at, position, offsets):
        """Those at each of `offsets` along the last axis."""
        terms = tuple(self.type(self.read(operands, ahead(at, k), position + k)) for k in offsets)
        if self.check is not None:
            self.check(operands, tuple(ahead(at, k) for k in offsets))
        return terms

    @sb.func
    def some_terms(self, operands, at, position, offsets, count):
        """From `count` on, which is above 0, they are neutral. It has no branch, which suits a GPU."""
        terms = self.terms(operands, at, position, tuple(min(sb.i32(k), count - 1) for k in offsets))
        return tuple(terms[n] if sb.i32(k) < count else self.neutral for n, k in enumerate(offsets))

    @sb.func
    def combine(self, left, right):
        if self.op == "sum":
            return left + right
        if self.op == "prod" and self.dtype.kind == "c":
            return np.where(_is_one(left), right, np.where(_is_one(right), left, left * right))
        if self.op == "prod":
            return left * right
        if self.op == "min":
            return min(left, right)
        if self.op == "max":
            return max(left, right)
        if self.op == "and":
            return left & right
        if self.op == "or":
            return left | right
        return left ^ right

    @sb.func
    def tree(self, values):
        """The total of a tuple whose length is a power of two."""
        if len(values) == 1:
            return values[0]
        half = len(values) // 2
        return self.combine(self.tree(values[:half]), self.tree(values[half:]))

    @sb.func
    def after(self, left, values):
        return tuple(self.combine(left, value) for value in values)


@functools.lru_cache(maxsize=1024)
def fold_of(
    op: str, dtype: np.dtype, read: object = element, serial: bool = False, check: object = None
) -> Fold:
    """`dtype` is that of the running totals: an integer type, f32, f64, c64 or c128."""
    return Fold(op, dtype, read, serial, check)


def _identity(op, dtype):
    if op in ("min", "max"):
        lowest, highest = (
            (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        return highest if op == "min" else lowest
    return ~dtype.type(0) if op == "and" else int(op == "prod")


@sb.func
def unflatten(position, shape):
    """The index of an element, from its position in C order."""
    if len(shape) <= 1:
        return (position,)[: len(shape)]
    outer = position // shape[-1]
    return (*unflatten(outer, shape[:-1]), position - outer * shape[-1])


@sb.func
def locate(operands, line, position):
    """The index of a line's element. `line` indexes the leading axes, and the line runs over all the rest."""
    return (*line, *unflatten(position, operands[0].shape[len(line) :]))


@sb.func
def ahead(at, distance):
    return (*at[:-1], at[-1] + distance)
