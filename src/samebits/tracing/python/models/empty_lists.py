"""NumPy makes an f64 vector of an empty list, whatever the list's items would have been.

So the array of a list that a run may leave empty has a *stand-in*, which is what NumPy has in such a run.
Each function of that array is worked out for the stand-in too. Where the two results are of different types,
a number takes either, an array that is still empty gets a stand-in itself, and any other is a fault.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from samebits.errors import Error
from samebits.ir.types import F64
from samebits.tape.ir.nodes import Constant, Node
from samebits.tape.ir.symbolic import is_static
from samebits.tracing.core.refusals import Raised
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.python.flow.numbers import fault_if_empty, is_number
from samebits.tracing.python.models import unions


def note(array: Tracer) -> None:
    """It was made of a list."""
    b = builder()
    is_empty, stand_in = b.op("eq", b.integer(array.shape[0]), 0), Tracer(b.filled(0, F64, (0,)))
    if not (_are_alike(array, stand_in) or isinstance(is_empty, Constant)):
        current().stand_ins[array.storage, array.path] = is_empty, stand_in


def call(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    made = function(args)
    if not current().stand_ins or any(made is each for each in args) or not list(_tracers(made)):
        return made
    for array in _tracers(args):
        if noted := current().stand_ins.get((array.storage, array.path)):
            (flag, stand_in), other = noted, None
            with builder().assuming(flag), suppress(Error, Raised):  # then the list is no reason to fault
                other = function(_replaced(args, array, stand_in))
            made = _either(flag, made, other)
    return made


def _either(flag: Node, made: Any, other: Any) -> Any:
    if type(made) is type(other) is tuple and len(made) == len(other):
        return tuple(_either(flag, *pair) for pair in zip(made, other, strict=True))
    if type(made) is not Tracer or type(other) is not Tracer or _are_alike(made, other):
        return made
    if is_number(made) and is_number(other):
        return unions.chosen("a number from a list that may be empty", flag, other, made)
    if made.ndim and other.shape[:1] == (0,) and is_static(other.shape):
        current().stand_ins[made.storage, made.path] = flag, other
    else:
        fault_if_empty(flag, made, other)
    return made


def _are_alike(one: Tracer, other: Tracer) -> bool:
    return one.type is other.type and one.ndim == other.ndim


def _tracers(value: Any) -> Iterator[Tracer]:
    if type(value) is Tracer:
        yield value
    elif type(value) in (tuple, list):
        for item in value:
            yield from _tracers(item)


def _replaced(value: Any, old: Tracer, new: Tracer) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_replaced(item, old, new) for item in value)
    return new if value is old else value
