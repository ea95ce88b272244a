"""A traced Python int is an i64, and must stay exact. Its range often shows that, and else it is checked."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from samebits.ir.types import F64, I64
from samebits.tape import nodes
from samebits.tape.builder import Builder
from samebits.tape.nodes import Complaint, Node
from samebits.tracing.refusals import LaunchOverflowError, LaunchValueError
from samebits.tracing.state import current

Range = tuple[int, int]

_ANY: Range = I64.lowest, I64.highest
_MONOTONIC: dict[Any, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "min": min,
    "max": max,
}
_MOST_DEPTH = 8
_OVERFLOW = Complaint(
    LaunchOverflowError,
    "this result of Python's integers does not fit 64 bits",
    "use np.int64 or np.uint64, which wrap, or reduce the numbers sooner",
)
_NEGATIVE_SHIFT = Complaint(LaunchValueError, "the count of this shift is {value}", "shift the other way")


def range_of(node: Node, depth: int = _MOST_DEPTH) -> Range:
    known = current().ranges
    if node not in known:
        lowest, highest = _range_from_operands(node, depth - 1) if depth else _ANY
        known[node] = (lowest, highest) if _ANY[0] <= lowest and highest <= _ANY[1] else _ANY
    return known[node]


def _range_from_operands(node: Node, depth: int) -> Range:
    if isinstance(node, nodes.Constant):
        return (I64.wrap(node.bits),) * 2
    if not isinstance(node, nodes.Apply):
        return _ANY
    if node.op == "cast":
        source = node.operands[0].type
        return _ANY if source.is_float else (source.lowest, source.highest)
    ranges = [range_of(each, depth) for each in node.operands if each.type is I64]
    if node.op in _MONOTONIC:
        return _spanned(_MONOTONIC[node.op], ranges)
    if node.op == "select":
        return min(ranges[0][0], ranges[1][0]), max(ranges[0][1], ranges[1][1])
    if node.op == "mod" and ranges[1][0] > 0:
        return 0, ranges[1][1] - 1
    if node.op == "and" and (highest := [high for low, high in ranges if low >= 0]):
        return 0, min(highest)
    if node.op in ("floordiv", "shr") and ranges[1][0] >= 0:
        return min(ranges[0][0], 0), max(ranges[0][1], 0)
    return _ANY


def _spanned(function: Callable[..., Any], ranges: Sequence[Range]) -> Range:
    corners = [function(*corner) for corner in product(*ranges)]
    return min(corners), max(corners)


def require_exact(function: Callable[..., Any], operands: Sequence[Node], result: Node) -> None:
    b, ranges = current().b, [range_of(each) for each in operands]
    if function in (operator.lshift, operator.rshift) and ranges[1][0] < 0:
        b.check(operands[1], b.op("le", 0, operands[1]), _NEGATIVE_SHIFT)
    if function not in _FITS:
        return
    if function in (operator.lshift, operator.pow):
        ranges[1] = (min(max(ranges[1][1], 0), I64.bits),) * 2
    if function is operator.floordiv:
        if ranges[0][0] > _ANY[0] or ranges[1][0] >= 0:
            return
    else:
        lowest, highest = _spanned(function, ranges)
        if _ANY[0] <= lowest and highest <= _ANY[1]:
            return
    b.check(result, _FITS[function](b, result, *operands), _OVERFLOW)


def _keeps_sign(b: Builder, one: Node, other: Node) -> Node:
    """Whether either of two exclusive ors is not negative."""
    return b.op("le", 0, b.op("and", one, other))


def _power_fits(b: Builder, result: Node, base: Node, exponent: Node) -> Node:
    """A wrapped power is nowhere near the rounded one."""
    rough = b.apply(math.pow, (b.cast(base, F64), b.cast(exponent, F64)), F64)
    return b.op("lt", b.op("abs", b.op("sub", rough, b.cast(result, F64))), 2.0**62)


_FITS: dict[Any, Callable[..., Node]] = {
    operator.add: lambda b, r, x, y: _keeps_sign(b, b.op("xor", x, r), b.op("xor", y, r)),
    operator.sub: lambda b, r, x, y: _keeps_sign(b, b.op("xor", x, r), b.op("xor", x, y)),
    operator.floordiv: lambda b, r, x, y: _keeps_sign(b, b.op("and", x, y), r),
    operator.mul: lambda b, r, x, y: b.op("eq", b.op("mulhi", x, y), b.op("shr", r, I64.bits - 1)),
    operator.lshift: lambda b, r, x, y: b.op("eq", b.op("shr", r, y), x),
    operator.neg: lambda b, r, x: b.op("ne", x, I64.lowest),
    operator.abs: lambda b, r, x: b.op("ne", x, I64.lowest),
    operator.pow: _power_fits,
}
