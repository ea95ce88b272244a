"""Simpler nodes for operations on scalars, which the builder makes in their place."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from samebits.ir.types import BOOL, I64
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Constant, Node

if TYPE_CHECKING:
    from samebits.tape.ir.builder import Builder

_COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")}


def simplified(b: Builder, op: str, *operands: Node) -> Node | None:
    """What the bounds of integers decide, and what a known truth value does."""
    first, last = operands[0], operands[-1]
    if op == "select" and last.type is BOOL and isinstance(then := operands[1], Constant):
        return b.op("or", first, last) if then.bits else b.op("and", b.op("not", first), last)
    if op == "select" and last.type is BOOL and isinstance(last, Constant):
        return b.op("or", b.op("not", first), operands[1]) if last.bits else b.op("and", *operands[:2])
    if op == "select" and last.type is I64 and isinstance(first, nodes.Apply) and first.op in ("lt", "le"):
        if set(first.operands) == set(operands[1:]):  # as in Python's `min` and `max`
            return b.op("min" if operands[1] is first.operands[0] else "max", *operands[1:])
    if op == "not" and isinstance(first, nodes.Apply) and first.op == "not":
        return first.operands[0]
    if first.type is BOOL and op in ("and", "or"):
        for known, other in ((first, last), (last, first)):
            if isinstance(known, Constant):
                return other if known.bits == (op == "and") else known
    if first.type is not I64 or op not in ("lt", "le", "eq", "ne", "min", "max"):
        return None
    low, high = symbolic.bounds(integer_of(last) - integer_of(first))
    if op in ("min", "max"):
        return None if low < 0 < high else first if (low >= 0) == (op == "min") else last
    answers = {_COMPARISONS[op](0, gap) for gap in (low, high, min(max(0, low), high))}
    return b.constant(answers.pop(), BOOL) if len(answers) == 1 else None
