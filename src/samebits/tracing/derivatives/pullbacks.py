"""`sb.vjp`. Within a trace, a pullback writes the way back. Outside, it is a second jitted function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from samebits.tape.derivatives import reverse
from samebits.tape.derivatives.residuals import Residuals
from samebits.tape.derivatives.sums import zeros_like
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Tape
from samebits.tape.ir.rewriting import inputs_like
from samebits.tracing.core.state import CURRENT, builder
from samebits.tracing.core.tracer import Tracer, lift
from samebits.tracing.derivatives.calls import TracedCall, require_function
from samebits.tracing.derivatives.nesting import nested
from samebits.tracing.function import Jit
from samebits.tracing.python.models.calls import caller, containers_in, model
from samebits.tracing.python.state.values import Deferred


def vjp(f: Any, *primals: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`f(*primals)`, and its pullback: a function from a cotangent of that to a tuple of the primals'.

    >>> product, pullback = sb.vjp(lambda x, y: x * y, 3.0, 5.0)
    >>> print(product, *pullback(1.0))
    15.0 5.0 3.0
    """
    require_function(f, "vjp")
    if CURRENT.get():
        return _within_trace(f, *primals)
    value, residuals, way_back = _forward(f, *primals)
    return value, functools.partial(way_back, residuals)


model(vjp)(vjp)


class _Pullback(functools.partial[Any]):
    """Traced code calls it natively."""


caller(_Pullback)(_Pullback.__call__)


def _within_trace(f: Any, *primals: Any) -> tuple[Any, _Pullback]:
    containers_in(primals)
    call = TracedCall(f, primals, {}, range(len(primals)))
    outputs, pullback = reverse.vjp(builder(), call.tape, call.arguments, [True] * len(call.arguments))
    value, witness = call.result.like(outputs), lift(0)
    result = nested(value)[1]

    def pull(cotangent: Any) -> Any:
        witness.require_alive()
        return call.chosen.like(pullback(result.matched(cotangent, "cotangent")))

    return value, _Pullback(pull)


def _split(f: Any, *primals: Any) -> tuple[Any, tuple[Tracer, ...], Deferred]:
    """The value, the residuals, and a function of those and a cotangent."""
    call = TracedCall(f, primals, {}, range(len(primals)))
    tape, chosen, result = call.tape, call.chosen, call.result
    residuals = _residuals_of(
        Tape((*tape.inputs, *tape.captured), tape.nodes, tape.outputs), len(tape.inputs)
    )
    outputs, saved = residuals.forward(builder(), [*call.arguments, *tape.captured])

    def pullback(saved: tuple[Tracer, ...], cotangent: Any) -> Any:
        given = result.given(cotangent, "cotangent")
        return chosen.like(residuals.backward(builder(), (), [each.node for each in saved], given))

    way_back = Jit(pullback, native=True)  # returned as it is, it would be copied and traced for each call
    return result.like(outputs), tuple(map(Tracer, saved)), Deferred(Jit, lambda: way_back)


def _residuals_of(closed: Tape, count: int) -> Residuals:
    """For the derivatives by so many of its first inputs. Its own builder lets it outlive the trace."""
    b = PartsBuilder()
    inputs = inputs_like(b, closed.inputs)
    outputs, pullback = reverse.vjp(b, closed, inputs, [at < count for at in range(len(inputs))])
    cotangents = inputs_like(b, outputs)
    found = [each or zeros_like(b, x) for each, x in zip(pullback(cotangents), inputs[:count], strict=False)]
    return Residuals(b.finish([*outputs, *found]), inputs, cotangents, count, {}, is_repeated=False)


_split.__name__ = _split.__qualname__ = "vjp"
_forward = Jit(_split, native=True)
