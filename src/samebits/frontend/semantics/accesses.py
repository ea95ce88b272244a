"""Loads and stores of elements, behind the tests that slices and small arrays add to a buffer's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import groupby

from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import ArrayValue, Position, Registers
from samebits.ir import nodes
from samebits.ir.nodes import Const, Label, Value
from samebits.ir.types import BOOL, I64, U64

_TRUE = Const(BOOL, 1)


def load(emit: Emitter, elements: Sequence[ArrayValue]) -> list[Value]:
    """A value for each part of each element."""

    def load_each(run: Sequence[ArrayValue]) -> list[Value]:
        return [emit.load(element.buffer, index) for element in run for index in element.indices]

    return each_run(emit, elements, load_each, gives_values=True)


def store(emit: Emitter, elements: Sequence[ArrayValue], values: Sequence[Value]) -> None:
    """The inverse of `load`."""

    def store_each(run: Sequence[ArrayValue]) -> list[Value]:
        for element in run:
            for index in element.indices:
                emit.store(element.buffer, index, next(pending))
        return []

    if elements and isinstance(registers := elements[0].buffer, Registers) and registers.read_only:
        why = f"{elements[0].label} cannot be changed, since it {registers.read_only}"
        raise emit.error(why, "change a `.copy()` of it")
    pending = iter(values)
    each_run(emit, elements, store_each, gives_values=False)


def each_run(
    emit: Emitter,
    elements: Sequence[ArrayValue],
    access: Callable[[Sequence[ArrayValue]], list[Value]],
    *,
    gives_values: bool,
) -> list[Value]:
    """Access each run of elements that share a test. Where that fails, the values are zeros."""
    values: list[Value] = []
    for _, group in groupby(elements, lambda element: element.checked):
        first, *_ = run = list(group)
        inside = check(emit, first)
        if emit.bounds == "unchecked" or inside == _TRUE:
            values += access(run)
            continue
        count = len(run) * len(first.indices) * gives_values
        label = Label([Value(first.buffer.type) for _ in range(count)])
        with emit.branch(inside, label, expected=True) as branch:
            with emit.arm(branch, branch.then):
                emit.jump(label, access(run))
            with emit.arm(branch, branch.otherwise):
                emit.jump(label, [Const(first.buffer.type, 0)] * count)
        values += label.values
    return values


def is_inside(emit: Emitter, position: Position | None) -> Value:
    if position is None:
        return _TRUE
    op, args = emit.formula(position.length)
    if op == "max" and args[1] == Const(I64, 0) and emit.limits(position.at)[0] >= 0:
        # A slice's length. The passes can decide each of its limits for a whole run of threads.
        op, limits = emit.formula(args[0])
        tests = [emit.op("lt", position.at, limit) for limit in (limits if op == "min" else args[:1])]
        return reduce(partial(emit.op, "and"), tests)
    return emit.op("lt", *(emit.cast(value, U64) for value in position))


def check(emit: Emitter, view: ArrayValue) -> Value:
    """Whether the view is in bounds, with the fault that the kernel's `bounds` ask for if not."""
    inside = is_inside(emit, view.checked)
    if view.checked and emit.bounds != "zero" and inside != _TRUE:
        what = "an axis" if isinstance(view.buffer, Registers) else "a slice"
        emit.add(nodes.Assert(inside, what, tuple(view.checked), indexed=view.buffer))
    return inside
