"""`sb.custom_vjp`: a derivative that the user states."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, overload

from samebits.introspection import trees
from samebits.source import counted
from samebits.tape.derivatives.activity import is_inexact, useful_for
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.ir.primitive import Derivatives
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import CURRENT, builder, current
from samebits.tracing.core.tracer import ArrayLike, lift
from samebits.tracing.derivatives.calls import checked_argnums, positions, require_function, variable
from samebits.tracing.derivatives.nesting import Nesting, dense, nested
from samebits.tracing.function import as_traced
from samebits.tracing.python.models.calls import call, caller, follow, model, opened


class CustomVjp:
    """A function whose derivative is stated by `defvjp`."""

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._constants = function, nondiff_argnums
        self._name = getattr(function, "__name__", type(function).__name__)
        self._rules: tuple[Callable[..., Any], ...] = ()

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd` takes the function's arguments, and returns its result and any residuals, as a pair.

        `bwd` takes the arguments in `nondiff_argnums`, those residuals and the result's cotangent. It returns
        a tuple with a cotangent, or None, for each other argument.

        >>> clipped = sb.custom_vjp(lambda x: x)
        >>> _ = clipped.defvjp(lambda x: (x, None), lambda saved, g: (np.clip(g, -1, 1),))
        >>> print(sb.grad(lambda x: 100 * clipped(x))(2.0))
        1.0
        """
        for rule in (fwd, bwd):
            require_function(rule, "custom_vjp's defvjp")
        if self._rules:
            raise refusal(f"`{self._name}` already has a derivative", "make another with sb.custom_vjp")
        self._rules = fwd, bwd

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._traced(*args, **keywords) if CURRENT.get() else self._function(*args, **keywords)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<sb.custom_vjp {self._name}>"

    def _traced(self, /, *args: Any, **keywords: Any) -> Any:
        """A rule may call the function itself, which then needs a rule only for higher derivatives."""
        trace = current()
        if trace.open_rules.count(self) >= trace.order:
            return call(as_traced(self, self._function), *args, **keywords)
        if not self._rules:
            why = f"`{self._name}` is differentiated, but has no rule yet"
            raise refusal(why, f"call `{self._name}.defvjp(fwd, bwd)` first")
        trace.step()
        trace.open_rules.append(self)
        try:
            return self._with_rule(self._positional(args, keywords))
        finally:
            trace.open_rules.pop()

    def _positional(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """With the defaults, since `bwd` answers for every argument."""
        bound = inspect.signature(self._function).bind(*args, **keywords)
        bound.apply_defaults()
        if bound.kwargs:
            why = (
                f"`{self._name}` has a rule, and so cannot take `{next(iter(bound.kwargs))}` only by keyword"
            )
            raise refusal(why, "make it a positional parameter, and list it in nondiff_argnums")
        return bound.args

    def _with_rule(self, args: tuple[Any, ...]) -> Any:
        b, (fwd, bwd) = builder(), (follow(as_traced(self, rule)) for rule in self._rules)
        constants = sorted(positions(self._constants, len(args), "nondiff_argnums"))
        varied = [at for at in range(len(args)) if at not in constants]
        leaves, structure = trees.flatten(tuple(args[at] for at in varied), opened)
        leaves = [
            variable(lift(x)) if isinstance(x, ArrayLike) and x.dtype.kind not in "biu" else x for x in leaves
        ]
        own = dict(zip(varied, trees.rebuild(structure, iter(leaves)), strict=True))
        given, arguments = nested(tuple(own.values()))
        sources, start, span = [each.node for each in given], b.position, b.span
        returned = fwd(*(own.get(*each) for each in enumerate(args)))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise refusal(f"the `fwd` of `{self._name}` must return a pair", "return `result, residuals`")
        if sources != [each.node for each in given]:
            why = f"`{self._name}` stores into an argument, for which its rule cannot answer"
            raise refusal(why, "store into a copy, and return that")
        results, result = nested(returned[0])
        result.require_transparent(f"the result of `{self._name}`")
        values = [each.node for each in results if is_inexact(each.type)]
        closure = _closure_of(b.since(start, sources, values))
        with current().body():
            cotangents = [b.input(*each.node.form) if is_inexact(each.type) else None for each in results]
            found = bwd(*(args[at] for at in constants), returned[1], result.like(cotangents))
            pullback = b.finish(dense(self._cotangents(found, arguments, len(varied)), sources))
        b.span = span
        made = iter(b.custom(values, [*sources, *closure], pullback))
        return result.like([next(made) if is_inexact(each.type) else each.node for each in results])

    def _cotangents(self, found: Any, arguments: Nesting, count: int) -> Derivatives:
        if not isinstance(found, tuple | list) or len(found) != count:
            why = f"the `bwd` of `{self._name}` must return a tuple of {counted(count, 'cotangent')}"
            raise refusal(why, "return one for each argument that is not in nondiff_argnums, as in `(dx,)`")
        return arguments.matched(found, "cotangent")


def _closure_of(tape: Tape) -> list[Node]:
    """The captured values that its outputs vary with."""
    useful = useful_for(tape, tape.outputs)
    return [node for node in tape.captured if node in useful and is_inexact(node.type)]


@overload
def custom_vjp(f: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> CustomVjp: ...
@overload
def custom_vjp(*, nondiff_argnums: Sequence[int] = ()) -> Callable[[Callable[..., Any]], CustomVjp]: ...
def custom_vjp(f: Any = None, nondiff_argnums: Sequence[int] = ()) -> Any:
    """Make `f` a function whose derivative you state, by calling `f.defvjp(fwd, bwd)`.

    >>> @sb.custom_vjp
    ... def rounded(x):
    ...     return np.rint(x)
    >>> _ = rounded.defvjp(lambda x: (np.rint(x), None), lambda saved, g: (g,))  # as if it did not round
    >>> print(*sb.value_and_grad(lambda x: 3 * rounded(x))(1.7))
    6.0 3.0
    """
    if f is None:
        return functools.partial(custom_vjp, nondiff_argnums=nondiff_argnums)
    require_function(f, "custom_vjp")
    constants = checked_argnums(nondiff_argnums, "nondiff_argnums")
    return CustomVjp(f, (constants,) if isinstance(constants, int) else constants)


caller(CustomVjp)(CustomVjp._traced)
for _function in (custom_vjp, CustomVjp.defvjp, CustomVjp.__get__):
    model(_function)(_function)
