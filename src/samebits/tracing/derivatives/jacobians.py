"""`sb.jacobian`: the dense matrix of derivatives, as a map over unit tangents or cotangents."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samebits.ir.types import I64
from samebits.tape.derivatives import forward, reverse
from samebits.tape.derivatives.activity import is_inexact
from samebits.tape.derivatives.estimates import size_of
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import Derivatives
from samebits.tape.ir.rewriting import inline
from samebits.tracing.carried import require_fixed
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import result
from samebits.tracing.derivatives.calls import Argnums, TracedCall, transformed
from samebits.tracing.derivatives.nesting import dense
from samebits.tracing.function import Jit
from samebits.tracing.python.models.calls import model


def jacobian(f: Any, argnums: Argnums = 0) -> Jit:
    """A jitted function that gives every partial derivative, with the result's axes before the argument's.

    >>> print(sb.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0])))
    [[4. 0.]
     [3. 2.]]
    """
    return transformed("jacobian", _jacobian, f, argnums)


def _jacobian(f: Any, argnums: Argnums, /, *args: Any, **keywords: Any) -> Any:
    """A column at a time by forward mode, or if there are fewer rows, a row at a time by reverse mode."""
    call, b = TracedCall(f, args, keywords, argnums), builder()
    inputs, results = call.arguments, call.tape.outputs
    if any(each.type.is_complex for each in inputs):
        why = "the Jacobian by a complex argument is not one matrix"
        raise refusal(why, "pass the real and imaginary parts, or use sb.jvp or sb.vjp")
    if not results or not all(is_inexact(each.type) for each in results):
        raise refusal(
            "sb.jacobian needs a function that returns floats", "return only floats, or arrays of them"
        )
    rows, columns = (sum(size_of(x.shape) for x in each) for each in (results, inputs))
    if rows < columns and not any(each.type.is_complex for each in results):
        outputs, pullback = reverse.vjp(b, call.tape, inputs, [True] * len(inputs))
        blocks = _for_each_unit(outputs, lambda units: dense(pullback(units), inputs))
    else:
        inline(b, call.tape, inputs)  # for its checks, even if there is no column

        def column(units: Derivatives) -> list[Node]:
            made, tangents = forward.jvp(b, call.tape, inputs, units)
            return dense(tangents, made)

        turned = _for_each_unit(inputs, column)
        blocks = [
            [_rotated(by_input[at], len(x.shape)) for by_input, x in zip(turned, inputs, strict=True)]
            for at in range(len(results))
        ]
    return call.result.holding(call.chosen.holding(map(result, row)) for row in blocks)


def _for_each_unit(values: Sequence[Node], linear: Callable[[Derivatives], list[Node]]) -> list[list[Node]]:
    """For each value, what a linear function gives for each of its elements, with its axes first."""
    b, blocks = builder(), []
    for at, value in enumerate(values):
        with b.nested():
            is_own = b.op("eq", b.reshape(b.iota(value.size), value.shape), b.input(I64, ()))
            unit = b.cast(is_own, value.type)
            body = b.finish(linear([unit if each == at else None for each in range(len(values))]))
        require_fixed(body, "the function of sb.jacobian")
        made = b.map(body, [b.iota(value.size)])
        blocks.append([b.reshape(each, (*value.shape, *each.shape[1:])) for each in made])
    return blocks


def _rotated(x: Node, count: int) -> Node:
    """With so many of its first axes moved to the end."""
    return builder().transpose(x, [*range(count, len(x.shape)), *range(count)])


model(jacobian)(jacobian)
model(_jacobian)(_jacobian)
