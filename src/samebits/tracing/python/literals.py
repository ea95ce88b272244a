"""Python's compiler folds `0.5 ** 0.3` with the host's library. Work it out again from the source."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from itertools import islice
from types import FunctionType
from typing import Any

from samebits.frontend.python.source_text import text_of
from samebits.introspection.keys import constant_key
from samebits.tracing.python.models.calls import call

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def own_value(constant: Any, function: FunctionType, place: tuple[int, int, int, int]) -> Any:
    """`place` is the constant's first and last line, and its first and last column in bytes."""
    first, last, start, end = place
    _, text = text_of(function.__code__, function.__globals__)
    lines = [line.encode() for line in islice(text, first - 1, last)]
    source = b"".join([*lines[:-1], *(line[:end] for line in lines[-1:])])[start:]
    if b"**" not in source:
        return constant
    try:
        expression = ast.parse(b"(" + source + b")", mode="eval").body
        is_its_source = constant_key(_value(expression, operator.call)) == constant_key(constant)
    except (
        SyntaxError,
        LookupError,
        ArithmeticError,
        TypeError,
    ):  # the file has changed, or it is no literal
        return constant
    return _value(expression, call) if is_its_source else constant


def _value(node: ast.expr, apply: Callable[..., Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Tuple(items) | ast.List(items):
            return tuple(_value(item, apply) for item in items)
        case ast.UnaryOp(op, operand):
            return apply(_OPERATORS[type(op)], _value(operand, apply))
        case ast.BinOp(left, op, right):
            return apply(_OPERATORS[type(op)], _value(left, apply), _value(right, apply))
    raise LookupError(node)
