"""Arrays of one run-time length, as pull arrays: each element is computed in the loop that needs it.

d = a - m; s = reduce add d         =>      for k in range(n): s = s + (a[k] - m)
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from samebits.frontend.semantics.emitter import Emitter
from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Const, Space, Value
from samebits.ir.ops import identity
from samebits.ir.types import I64, Type

Line = Callable[[Value], Value]  # from a position to the element there

_LEVELS = 6  # of a tree, that are kept in registers
_BLOCK = 1 << _LEVELS


def chain(emit: Emitter, length: Value, start: list[Value], step: Callable[..., list[Value]]) -> list[Value]:
    """`step` takes a position and the state, and gives the next state."""
    state = list(map(emit.variable, start))
    with emit.count(0, length, 1, *state) as position:
        for variable, value in zip(state, step(position, *map(emit.read, state)), strict=True):
            emit.write(variable, value)
    results = list(map(emit.read, state))
    for variable in state:
        emit.forget(variable)
    return results


def folded(emit: Emitter, op: str, type_: Type, length: Value, line: Line) -> Value:
    """With the bits of the tree of adjacent pairs."""
    neutral = Const.of(type_, identity(op, type_))
    if not type_.is_float or op in ("min", "max"):
        return chain(emit, length, [neutral], lambda at, total: [emit.op(op, total, line(at))])[0]
    total = emit.variable(Const.of(type_, float(op == "mul")))  # of no terms
    with emit.when(emit.op("lt", 0, length)):
        is_short = emit.op("le", length, _BLOCK)
        with emit.when(is_short):
            emit.write(total, _block(emit, op, neutral, length, line))
        with emit.unless(is_short):
            emit.write(total, _blocks(emit, op, neutral, length, line))
    result = emit.read(total)
    emit.forget(total)
    return result


def _block(emit: Emitter, op: str, neutral: Value, length: Value, line: Line) -> Value:
    """Each level holds a finished subtree or the identity. They carry as the bits of the position do."""
    levels = [emit.variable(neutral) for _ in range(_LEVELS + 1)]

    def push(level: int, term: Value) -> None:
        is_taken = emit.op("ne", emit.op("and", position, 1 << level), 0)
        earlier = emit.read(levels[level])
        emit.write(levels[level], term)
        if level < _LEVELS:
            with emit.when(is_taken):
                emit.write(levels[level], neutral)
                push(level + 1, emit.op(op, earlier, term))

    with emit.count(0, length, 1, *levels) as position:
        push(0, line(position))
    result = reduce(lambda total, subtree: emit.op(op, subtree, total), map(emit.read, levels))
    for level in levels:
        emit.forget(level)
    return result


def _blocks(emit: Emitter, op: str, neutral: Value, length: Value, line: Line) -> Value:
    """The same with a block for each term, and the levels in memory."""
    levels = Buffer("partial sums", neutral.type, (I64.bits - _LEVELS,), Space.LOCAL, emit.span)
    emit.add(nodes.Declare(levels))
    count = emit.op("shr", emit.op("add", length, _BLOCK - 1), _LEVELS)

    def carry(level: Value, total: Value) -> list[Value]:
        return [emit.op(op, emit.load(levels, [level]), total)]

    def collect(level: Value, total: Value) -> list[Value]:
        is_held = emit.op("ne", emit.op("and", emit.op("shr", count, level), 1), 0)
        return [emit.op("select", is_held, *carry(level, total), total)]

    with emit.count(0, count, 1) as block:
        start = emit.op("shl", block, _LEVELS)
        size = emit.op("min", emit.op("sub", length, start), _BLOCK)
        subtree = _block(emit, op, neutral, size, lambda at: line(emit.op("add", start, at)))
        free = emit.op("ctz", emit.op("add", block, 1))
        emit.store(levels, [free], *chain(emit, free, [subtree], carry))
    return chain(emit, emit.op("sub", I64.bits, emit.op("clz", count)), [neutral], collect)[0]
