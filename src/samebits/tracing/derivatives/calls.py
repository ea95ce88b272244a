"""A call of the user's function, as a tape that can be differentiated."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from samebits.introspection import trees
from samebits.runtime.kernel import Kernel
from samebits.source import counted
from samebits.tape.derivatives.activity import is_inexact
from samebits.tracing.arguments import leaf_names
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import CURRENT, Origin, builder, current
from samebits.tracing.core.tracer import WEAK, Tracer, lift
from samebits.tracing.derivatives.copies import Copies
from samebits.tracing.derivatives.nesting import is_number, nested
from samebits.tracing.derivatives.restoring import restoring
from samebits.tracing.function import Jit
from samebits.tracing.python.models.calls import follow, opened

Argnums = int | Sequence[int]


class TracedCall:
    """`tape` goes from the numbers in the `chosen` arguments to those in the `result`.

    `f` is traced in place, so its prints and its writes to Python's state work as in any other call. It gets
    copies of the arrays and containers among its arguments, and its changes to the other objects are undone.
    """

    def __init__(
        self,
        f: Any,
        args: Sequence[Any],
        keywords: dict[str, Any],
        argnums: Argnums,
        *,
        is_all_differentiated: bool = True,
    ) -> None:
        trace, b, chosen = current(), builder(), positions(argnums, len(args))
        for at in chosen:
            _require_inexact(args[at], _name_of(f, at))
        is_one = isinstance(argnums, int)
        given, self.chosen = nested(args[chosen[0]] if is_one else tuple(args[at] for at in chosen))
        self.arguments = [each.node for each in given]
        variables = list(map(variable, given))
        inputs, own = [each.node for each in variables], self.chosen.holding(variables)
        varied = dict(zip(chosen, [own] if is_one else own, strict=True))
        copies = Copies()
        args = [varied[at] if at in varied else copies.of(each) for at, each in enumerate(args)]
        keywords = {name: copies.of(each) for name, each in keywords.items()}
        start = b.position
        with restoring(copies.objects):
            with trace.differentiating():
                self.returned = follow(f)(*args, **keywords)
            results, self.result = nested(self.returned)
            if is_all_differentiated:
                self.result.require_transparent("the function's result")
            self.tape = b.excerpt(start, inputs, [each.node for each in results])
        copies.note_stores()


def variable(value: Tracer) -> Tracer:
    """The same value as a node of its own, which differs from an equal one that a function captured."""
    trace, b, node = current(), builder(), value.node
    own = b.with_derivative_of(node, node)
    trace.origins[own] = Origin(is_fixed=False)  # or Python might be handed a number that has no derivative
    return Tracer(own, value.kind, value.layout)


def positions(argnums: Argnums, count: int, option: str = "argnums") -> list[int]:
    given = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-count <= at < count for at in given) or len({at % count for at in given}) < len(given):
        why = f"{option}={argnums!r} does not suit a call with {counted(count, 'positional argument')}"
        raise refusal(why, "name each argument once, by its position, and pass those by position")
    return [at % count for at in given]


def _name_of(f: Any, position: int) -> str:
    return leaf_names(f, trees.flatten(((None,) * (position + 1), {}))[1])[position]


def _require_inexact(argument: Any, name: str) -> None:
    leaves, structure = trees.flatten(argument, opened)
    for leaf, label in zip(leaves, trees.names(structure, name), strict=True):
        if leaf is None or (is_number(leaf) and is_inexact(lift(leaf).type)):
            continue
        if not is_number(leaf):
            what, fix = f"a `{type(leaf).__name__}`", "hold the floats in tuples, lists, dicts or dataclasses"
        elif (tracer := lift(leaf)).kind is WEAK:
            what, fix = f"a Python `{tracer.python_type.__name__}`", "write it as a float, such as 2.0"
        else:
            what, fix = str(tracer.dtype), "convert it with `.astype(float)`"
        why = f"argument `{label}` is {what}, and only floats and complex numbers have derivatives"
        raise refusal(why, f"{fix}, or pass it in an argument that is not differentiated")


def require_function(f: Any, name: str) -> None:
    if not callable(f) or isinstance(f, Kernel | type):
        why = f"sb.{name} takes a function, not a `{type(f).__name__}`"
        raise refusal(why, "pass a function of NumPy arrays; it may launch kernels")


def checked_argnums(argnums: Any, option: str = "argnums") -> Argnums:
    if isinstance(argnums, list | tuple | range):
        argnums = tuple(opened(argnums) if CURRENT.get() else argnums)
    if not all(type(at) is int for at in (argnums if isinstance(argnums, tuple) else [argnums])):
        raise refusal(f"{option}={argnums!r} is not valid", "pass an int, or a tuple of ints")
    return argnums  # type: ignore[no-any-return]


def transformed(name: str, implementation: Callable[..., Any], f: Any, argnums: Any, *options: Any) -> Jit:
    """The implementation is a model, which takes these and then a call's arguments."""
    require_function(f, name)
    function = functools.partial(implementation, f, checked_argnums(argnums), *options)
    return Jit(functools.update_wrapper(function, f, updated=()))
