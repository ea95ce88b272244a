"""`sb.grad`, `sb.value_and_grad` and `sb.jvp`."""

from __future__ import annotations

from typing import Any

from samebits.tape.derivatives import forward, reverse
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import builder
from samebits.tracing.derivatives.calls import Argnums, TracedCall, require_function, transformed
from samebits.tracing.derivatives.nesting import dense, is_number
from samebits.tracing.function import Jit
from samebits.tracing.python.models.calls import model
from samebits.tracing.python.state.values import is_optional, type_of


def grad(f: Any, argnums: Argnums = 0, has_aux: bool = False) -> Jit:
    """A jitted function that gives the gradient of the scalar `f`, nested as the chosen arguments are.

    With `has_aux`, `f` returns a pair of the scalar and anything else, and this gives the gradient and that.

    >>> print(sb.grad(lambda x: (x * x).sum())(np.array([1.0, 3.0])))
    [2. 6.]
    """
    return transformed("grad", _gradient, f, argnums, has_aux)


def value_and_grad(f: Any, argnums: Argnums = 0, has_aux: bool = False) -> Jit:
    """As `grad`, but it gives what `f` returns, and then the gradient.

    >>> print(*sb.value_and_grad(lambda x: (x * x).sum())(np.array([1.0, 3.0])))
    10.0 [2. 6.]
    """
    return transformed("value_and_grad", _value_and_gradient, f, argnums, has_aux)


def _value_and_gradient(f: Any, argnums: Argnums, has_aux: bool, /, *args: Any, **keywords: Any) -> Any:
    call = TracedCall(f, args, keywords, argnums, is_all_differentiated=False)
    if has_aux and not (isinstance(call.returned, tuple | list) and len(call.returned) == 2):
        raise refusal("with has_aux=True, the function must return a pair", "return `value, aux`")
    _require_scalar(call.returned[0] if has_aux else call.returned, call)
    outputs, pullback = reverse.vjp(builder(), call.tape, call.arguments, [True] * len(call.arguments), [0])
    return call.result.like(outputs), call.chosen.like(pullback([builder().constant(1, outputs[0].type)]))


def _require_scalar(value: Any, call: TracedCall) -> None:
    if is_optional(value):
        what, fix = "None on some paths", "return a float on every path"
    elif not is_number(value):
        what, fix = f"a `{type_of(value).__name__}`", "return one number, or a pair with has_aux=True"
    elif (node := call.tape.outputs[0]).shape:
        what, fix = f"an array of shape {node.shape}", "sum it, or use sb.jacobian or sb.vjp"
    elif not node.type.is_float:
        what = str(node.type.dtype)
        fix = "return its `.real` or its `abs`" if node.type.is_complex else "compute it in floats"
    else:
        return
    raise refusal(f"a gradient needs a function that returns one real float, but this returns {what}", fix)


def _gradient(f: Any, argnums: Argnums, has_aux: bool, /, *args: Any, **keywords: Any) -> Any:
    returned, gradient = _value_and_gradient(f, argnums, has_aux, *args, **keywords)
    return (gradient, returned[1]) if has_aux else gradient


def _jvp(f: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`f(*primals)`, and how fast that changes as the primals move along the tangents.

    >>> print(*sb.jvp(lambda x, y: x * y, (3.0, 5.0), (1.0, 0.0)))
    15.0 5.0
    """
    require_function(f, "jvp")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise refusal("sb.jvp takes its primals and tangents as tuples", "write `sb.jvp(f, (x,), (dx,))`")
    call = TracedCall(f, primals, {}, range(len(primals)))
    given = call.chosen.matched(tangents, "tangent")
    outputs, found = forward.jvp(builder(), call.tape, call.arguments, given)
    return call.result.like(outputs), call.result.like(dense(found, outputs))


_jvp.__name__ = _jvp.__qualname__ = "jvp"
jvp = Jit(_jvp, native=True)


for _function in (grad, value_and_grad, _gradient, _value_and_gradient):
    model(_function)(_function)
