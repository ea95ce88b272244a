"""What is known of an integer's range while tracing, which spares a check that it fits its type."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from samebits.ir.types import F64, I64, Type
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Complaint, Node
from samebits.tracing.core.refusals import LaunchOverflowError
from samebits.tracing.core.state import current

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
        return spanned(_MONOTONIC[node.op], ranges)
    if node.op == "select":
        return min(ranges[0][0], ranges[1][0]), max(ranges[0][1], ranges[1][1])
    if node.op == "mod" and ranges[1][0] > 0:
        return 0, ranges[1][1] - 1
    if node.op == "and" and (highest := [high for low, high in ranges if low >= 0]):
        return 0, min(highest)
    if node.op in ("floordiv", "shr") and ranges[1][0] >= 0:
        return min(ranges[0][0], 0), max(ranges[0][1], 0)
    return _ANY


def spanned(function: Callable[..., Any], ranges: Sequence[Range]) -> Range:
    corners = [function(*corner) for corner in product(*ranges)]
    return min(corners), max(corners)


def exact_cast(x: Node, type_: Type) -> Node:
    """A cast to an integer type, which faults where that cannot hold the whole part of the value."""
    b = current().b
    if x.type.is_float:
        whole = b.op("trunc", b.cast(x, F64))
        ok = b.op("and", b.op("le", type_.lowest, whole), b.op("lt", whole, type_.highest + 1))
    else:
        lowest, highest = range_of(x) if x.type is I64 else (x.type.lowest, x.type.highest)
        if type_.lowest <= lowest and highest <= type_.highest:
            return b.cast(x, type_)
        lowest, highest = max(type_.lowest, x.type.lowest), min(type_.highest, x.type.highest)
        ok = b.op("and", b.op("le", lowest, x), b.op("le", x, highest))
    why = f"{{value}} does not fit {type_.dtype}{{element}}"
    fix = "use a wider type, or convert a NumPy value with `.astype`, which never faults"
    return b.cast(b.check(x, ok, Complaint(LaunchOverflowError, why, fix)), type_)
