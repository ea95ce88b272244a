"""`sb.grad` and its kin. Each traces the user's function to a tape of its own, and transforms that."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from samebits.introspection import trees
from samebits.ir.types import I64
from samebits.runtime.kernel import Kernel
from samebits.source import counted
from samebits.tape.derivatives import forward, reverse
from samebits.tape.derivatives.activity import is_inexact
from samebits.tape.derivatives.sums import zeros_like
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import Derivatives
from samebits.tape.ir.rewriting import inline
from samebits.tape.transforms.capacities import room_for
from samebits.tracing.arguments import leaf_names
from samebits.tracing.carried import leaves_of, require_fixed
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import CURRENT, Origin, builder, current
from samebits.tracing.core.tracer import ARRAY, PYTHON_TYPES, WEAK, ArrayLike, Tracer, lift, node_as, result
from samebits.tracing.function import Jit
from samebits.tracing.python.models.calls import caller, containers_in, follow, model, opened

Argnums = int | Sequence[int]


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, ArrayLike) or type(leaf) in PYTHON_TYPES or hasattr(leaf, "dtype")


class _Nested:
    """Numbers and arrays, nested in tuples, lists, dicts and dataclasses. Other leaves are carried along."""

    def __init__(self, value: Any) -> None:
        self.leaves, self.structure = trees.flatten(value, opened)
        self.tracers = [lift(leaf) for leaf in self.leaves if _is_number(leaf)]

    def holding(self, values: Iterable[Any]) -> Any:
        given = iter(values)
        return trees.rebuild(self.structure, (next(given) if _is_number(x) else x for x in self.leaves))

    def like(self, given: Iterable[Node]) -> Any:
        return self.holding(Tracer(node, x.kind) for node, x in zip(given, self.tracers, strict=False))

    def matched(self, value: Any, subject: str, models: Sequence[Node]) -> Derivatives:
        """The tangents or cotangents that a user has given for these."""
        leaves = leaves_of(value, self.structure, f"the {subject}s and their values")
        given = (each for each, own in zip(leaves, self.leaves, strict=True) if _is_number(own))
        return [_derivative(each, model, subject) for each, model in zip(given, models, strict=False)]


def _derivative(value: Any, model: Node, subject: str) -> Node | None:
    if value is None or not is_inexact(model.type):
        return None
    given = lift(value)
    if extents.differ(given.shape, model.shape) or (given.type.is_complex and not model.type.is_complex):
        own = f"{model.type.dtype} of shape {model.shape}"
        why = f"a {subject} is {given.dtype} of shape {given.shape}, but its value is {own}"
        raise refusal(why, "give each the shape and the dtype of its value")
    return builder().broadcast(node_as(given, model.type), model.shape)


class _Call:
    """A call of `f` as a tape, from the numbers in the chosen arguments to those in the result.

    `f` is traced in place, so its prints and its writes to Python's state work as in any other call. It gets
    copies of the arrays and containers among its arguments.
    """

    def __init__(self, f: Any, args: Sequence[Any], keywords: dict[str, Any], argnums: Argnums) -> None:
        trace, b, chosen = current(), builder(), _positions(argnums, len(args))
        for at in chosen:
            _require_inexact(args[at], _name_of(f, at))
        self.chosen = _Nested(args[argnums] if isinstance(argnums, int) else tuple(args[at] for at in chosen))
        self.arguments = [each.node for each in self.chosen.tracers]
        variables = list(map(_variable, self.chosen.tracers))
        inputs, own = [each.node for each in variables], self.chosen.holding(variables)
        varied = dict(zip(chosen, [own] if isinstance(argnums, int) else own, strict=True))
        leaves, structure = trees.flatten((tuple(args), keywords), opened)
        args, keywords = trees.rebuild(structure, map(_copy, leaves))
        start = b.position
        trace.order += 1
        try:
            self.returned = follow(f)(*(varied.get(*each) for each in enumerate(args)), **keywords)
        finally:
            trace.order -= 1
        self.result = _Nested(self.returned)
        self.tape = b.excerpt(start, inputs, [each.node for each in self.result.tracers])

    def reversed(self, count: int) -> tuple[list[Node], reverse.Pullback]:
        """The pullback is that of so many of the first outputs."""
        return reverse.vjp(builder(), self.tape, self.arguments, [True] * len(self.arguments), range(count))


def _variable(value: Tracer) -> Tracer:
    """The same value as a node of its own, so that `f` tells it from an equal one that it captured."""
    trace, b, node = current(), builder(), value.node
    with b.nested():
        identity = b.finish([b.input(*node.form)])
    (own,) = b.custom([node], [node], identity)
    trace.origins[own] = Origin(is_fixed=False)  # or Python might be handed a number that has no derivative
    return Tracer(own, value.kind, value.layout)


def _copy(leaf: Any) -> Any:
    return Tracer(leaf.node, ARRAY, leaf.layout) if type(leaf) is Tracer and leaf.kind is ARRAY else leaf


def _positions(argnums: Argnums, count: int) -> list[int]:
    given = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-count <= at < count for at in given) or len({at % count for at in given}) < len(given):
        why = f"argnums={argnums!r} does not suit a call with {counted(count, 'positional argument')}"
        raise refusal(why, "name each argument once, by its position, and pass those by position")
    return [at % count for at in given]


def _name_of(f: Any, position: int) -> str:
    return leaf_names(f, trees.flatten(((None,) * (position + 1), {}))[1])[position]


def _require_inexact(argument: Any, name: str) -> None:
    leaves, structure = trees.flatten(argument, opened)
    for leaf, label in zip(leaves, trees.names(structure, name), strict=True):
        if leaf is None or (_is_number(leaf) and is_inexact(lift(leaf).type)):
            continue
        if not _is_number(leaf):
            what, fix = f"a `{type(leaf).__name__}`", "hold the floats in tuples, lists, dicts or dataclasses"
        elif (tracer := lift(leaf)).kind is WEAK:
            what, fix = f"a Python `{tracer.python_type.__name__}`", "write it as a float, such as 2.0"
        else:
            what, fix = str(tracer.dtype), "convert it with `.astype(float)`"
        why = f"argument `{label}` is {what}, and only floats and complex numbers have derivatives"
        raise refusal(why, f"{fix}, or pass it in an argument that is not differentiated")


def _dense(derivatives: Derivatives, models: Sequence[Node]) -> list[Node]:
    return [each or zeros_like(builder(), model) for each, model in zip(derivatives, models, strict=False)]


def _require_function(f: Any, name: str) -> None:
    if not callable(f) or isinstance(f, Kernel | type):
        why = f"sb.{name} takes a function, not a `{type(f).__name__}`"
        raise refusal(why, "pass a function of NumPy arrays; it may launch kernels")


def _transformed(name: str, implementation: Callable[..., Any], f: Any, argnums: Any, *options: Any) -> Jit:
    _require_function(f, name)
    if isinstance(argnums, list | tuple):
        argnums = tuple(opened(argnums) if CURRENT.get() else argnums)
    if not all(type(at) is int for at in (argnums if isinstance(argnums, tuple) and argnums else [argnums])):
        raise refusal(f"argnums={argnums!r} is not valid", "pass an int, or a tuple of ints")
    function = functools.partial(implementation, f, argnums, *options)
    return Jit(functools.update_wrapper(function, f, updated=()))


def grad(f: Any, argnums: Argnums = 0, has_aux: bool = False) -> Jit:
    """A jitted function that gives the gradient of the scalar `f`, nested as the chosen arguments are.

    With `has_aux`, `f` returns a pair of the scalar and anything else, and this gives the gradient and that.
    """
    return _transformed("grad", _gradient, f, argnums, has_aux)


def value_and_grad(f: Any, argnums: Argnums = 0, has_aux: bool = False) -> Jit:
    """As `grad`, but it gives what `f` returns, and then the gradient."""
    return _transformed("value_and_grad", _value_and_gradient, f, argnums, has_aux)


def jacobian(f: Any, argnums: Argnums = 0) -> Jit:
    """A jitted function that gives every partial derivative, with the result's axes before the argument's."""
    return _transformed("jacobian", _jacobian, f, argnums)


def _value_and_gradient(f: Any, argnums: Argnums, has_aux: bool, /, *args: Any, **keywords: Any) -> Any:
    call = _Call(f, args, keywords, argnums)
    if has_aux and not (isinstance(call.returned, tuple | list) and len(call.returned) == 2):
        raise refusal("with has_aux=True, the function must return a pair", "return `value, aux`")
    _require_scalar(call.returned[0] if has_aux else call.returned, call)
    outputs, pullback = call.reversed(1)
    cotangents = pullback([builder().constant(1, outputs[0].type)])
    return call.result.like(outputs), call.chosen.like(_dense(cotangents, call.arguments))


def _require_scalar(value: Any, call: _Call) -> None:
    if not _is_number(value):
        what, fix = f"a `{type(value).__name__}`", "return one number, or a pair with has_aux=True"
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


def _jacobian(f: Any, argnums: Argnums, /, *args: Any, **keywords: Any) -> Any:
    """A column at a time by forward mode, or if there are fewer rows, a row at a time by reverse mode."""
    call, b = _Call(f, args, keywords, argnums), builder()
    inputs, results = call.arguments, call.tape.outputs
    if any(each.type.is_complex for each in inputs):
        why = "the Jacobian by a complex argument is not one matrix"
        raise refusal(why, "pass the real and imaginary parts, or use sb.jvp or sb.vjp")
    if not results or not all(is_inexact(each.type) for each in results):
        raise refusal(
            "sb.jacobian needs a function that returns floats", "return only floats, or arrays of them"
        )
    rows, columns = (sum(math.prod(room_for(x.shape)) for x in each) for each in (results, inputs))
    if rows < columns and not any(each.type.is_complex for each in results):
        outputs, pullback = call.reversed(len(call.tape.outputs))
        blocks = _for_each_unit(outputs, lambda units: _dense(pullback(units), inputs))
    else:
        inline(b, call.tape, inputs)  # for its checks, even if there is no column

        def column(units: Derivatives) -> list[Node]:
            made, tangents = forward.jvp(b, call.tape, inputs, units)
            return _dense(tangents, made)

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


def _jvp(f: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`f(*primals)`, and how fast that changes as the primals move along the tangents."""
    _require_function(f, "jvp")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise refusal("sb.jvp takes its primals and tangents as tuples", "write `sb.jvp(f, (x,), (dx,))`")
    call = _Call(f, primals, {}, range(len(primals)))
    given = call.chosen.matched(tangents, "tangent", call.arguments)
    outputs, found = forward.jvp(builder(), call.tape, call.arguments, given)
    return call.result.like(outputs), call.result.like(_dense(found, outputs))


_jvp.__name__ = _jvp.__qualname__ = "jvp"
jvp = Jit(_jvp, native=True)


def _traced_vjp(f: Any, *primals: Any) -> tuple[Any, Callable[[Any], Any]]:
    _require_function(f, "vjp")
    containers_in(primals)
    call = _Call(f, primals, {}, range(len(primals)))
    outputs, pullback = call.reversed(len(call.tape.outputs))

    def pull(cotangent: Any) -> Any:
        containers_in(cotangent)
        return call.chosen.like(
            _dense(pullback(call.result.matched(cotangent, "cotangent", outputs)), call.arguments)
        )

    return call.result.like(outputs), _Pullback(pull)


class _Pullback(functools.partial[Any]):
    pass


caller(_Pullback)(_Pullback.__call__)

_value = Jit(lambda f, *primals: _traced_vjp(f, *primals)[0], native=True)
_pulled = Jit(lambda f, primals, cotangent: _traced_vjp(f, *primals)[1](cotangent), native=True)


def vjp(f: Any, *primals: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`f(*primals)`, and its pullback: a function from a cotangent of that to a tuple of the primals'."""
    if CURRENT.get():
        return _traced_vjp(f, *primals)
    return _value(f, *primals), functools.partial(_pulled, f, primals)


for _function in (grad, value_and_grad, jacobian, vjp, _gradient, _value_and_gradient, _jacobian):
    model(_function)(_function)
