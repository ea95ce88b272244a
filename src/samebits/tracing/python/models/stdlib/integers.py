"""A traced Python int is an i64, and must stay exact. Its range often shows that, and else it is checked."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from samebits.ir.types import F64, I64
from samebits.source import caller_span
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.integers import range_of
from samebits.tape.ir.nodes import Constant, Node
from samebits.tracing.core.refusals import CompileOverflowError, LaunchOverflowError, LaunchValueError
from samebits.tracing.core.state import current

_WRAPPING = "use np.int64 or np.uint64, which wrap, or reduce the numbers sooner"
_OVERFLOW = Complaint(LaunchOverflowError, "this result of Python's integers does not fit 64 bits", _WRAPPING)
_NEGATIVE_SHIFT = Complaint(LaunchValueError, "the count of this shift is {value}", "shift the other way")


def require_small(operands: Sequence[Any]) -> None:
    if any(type(each) is int and not I64.lowest <= each <= I64.highest for each in operands):
        why = "an int that does not fit 64 bits meets one that is known only at run time"
        raise CompileOverflowError(why, caller_span(), _WRAPPING)


def require_exact(function: Callable[..., Any], operands: Sequence[Node], result: Node) -> None:
    b, ranges = current().b, [range_of(each) for each in operands]
    if function in (operator.lshift, operator.rshift) and ranges[1][0] < 0:
        b.check(operands[1], b.op("le", 0, operands[1]), _NEGATIVE_SHIFT)
    if function not in _FITS:
        return
    if function in (operator.lshift, operator.pow):
        ranges[1] = (min(max(ranges[1][1], 0), I64.bits),) * 2
    if function is operator.floordiv:
        if ranges[0][0] > I64.lowest or ranges[1][0] >= 0:
            return
    else:
        if all(I64.lowest <= function(*corner) <= I64.highest for corner in product(*ranges)):
            return
    fits = _fits_with_constant(b, function, operands) or _FITS[function](b, result, *operands)
    b.check(result, fits, _OVERFLOW)


def _fits_with_constant(b: Builder, function: Callable[..., Any], operands: Sequence[Node]) -> Node | None:
    """A test of the other operand's range, which the back ends can often decide."""
    x, known = operands[0], operands[-1]
    if isinstance(x, Constant) and function in (operator.add, operator.mul):
        x, known = known, x
    number, ends = range_of(known)[0], (I64.lowest, I64.highest)
    if not isinstance(known, Constant):
        return None
    if function in (operator.add, operator.sub):
        low, high = (end - function(0, number) for end in ends)
    elif function is operator.mul and number > 0:
        low, high = -(-ends[0] // number), ends[1] // number
    else:
        return None
    return b.op("and", b.op("le", max(low, ends[0]), x), b.op("le", x, min(high, ends[1])))


def _keeps_sign(b: Builder, one: Node, other: Node) -> Node:
    """Whether either of two exclusive ors is not negative."""
    return b.op("le", 0, b.op("and", one, other))


def _power_fits(b: Builder, result: Node, base: Node, exponent: Node) -> Node:
    """A wrapped power is nowhere near the rounded one."""
    rough = b.apply("power", (b.cast(base, F64), b.cast(exponent, F64)), F64)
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
