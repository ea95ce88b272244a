"""Extents that may be known only at run time: take them from a caller, and test them now or when it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samebits.errors import Error
from samebits.tape.ir import symbolic, windows
from samebits.tape.ir.nodes import Complaint, Node, Shape
from samebits.tape.ir.symbolic import Symbolic, at_most, bounds
from samebits.tracing.core.refusals import LaunchValueError
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.storage import Windowed
from samebits.tracing.core.tracer import Tracer, as_integer, has_axes, unknown

_MOST_FOR_A_CHANGING_INT = 1 << 24

_NEGATIVE = Complaint(LaunchValueError, "an array cannot have the extent {value}", "use max(n, 0)")
_EMPTY_FIX = "test the length first"


def size_from(value: Any) -> int:
    """As `as_integer`. An int that changes between calls is better fixed, if nothing bounds it."""
    number = as_integer(value)
    if type(number) is Symbolic and bounds(number)[1] > _MOST_FOR_A_CHANGING_INT:
        culprits = current().culprits_of(node := builder().integer(number))
        if culprits and all(isinstance(each, str) for each in culprits):
            raise unknown(node)
    return number


def sizes_from(value: Any) -> Shape:
    """One integer or several."""
    is_several = isinstance(value, tuple | list | range) or has_axes(value)
    return tuple(map(size_from, value if is_several else (value,)))


def shape_from(value: Any) -> Shape:
    extents = sizes_from(value)
    if any(at_most(extent, -1) for extent in extents):
        raise ValueError(f"the shape {extents} has a negative extent")
    for extent in extents:
        _require_at_least(extent, 0, _NEGATIVE)
    return extents if symbolic.is_static(extents) else tuple(symbolic.larger(each, 0) for each in extents)


def _require_at_least(number: int, least: int, complaint: Complaint) -> None:
    if not at_most(least, number):
        b = builder()
        b.check(b.integer(number), b.op("le", least, b.integer(number)), complaint)


# The next tests say what is known now. If only a run can tell they give False, and that run faults.


def is_shorter(extent: int, least: int, kind: type[Error] = LaunchValueError) -> bool:
    if at_most(least, extent) is False:
        return True
    wanted = "more" if type(least) is Symbolic else f"at least {least}"
    why = f"this needs {wanted} elements, but there are {{value}}"
    why = "this needs an array that is not empty" if least == 1 else why
    _require_at_least(extent, least, Complaint(kind, why, _EMPTY_FIX))
    return False


def differ(shape: Shape, other: Shape) -> bool:
    if shape == other:
        return False
    if len(shape) != len(other) or not all(map(symbolic.may_be_equal, shape, other)):
        return True
    for pair in zip(shape, other, strict=True):
        builder().require_equal(*pair)
    return False


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether it may. The builder checks the rest when it broadcasts."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(
        symbolic.may_be_equal(own, 1) or symbolic.may_be_equal(own, wanted) for own, wanted in pairs
    )


def with_shape(x: Tracer, shape: Shape) -> Tracer:
    """A view whose extents are written in another way. They must not `differ`."""
    return x if x.shape == shape else x.through(Windowed(windows.whole(x.shape), shape), shape)


def either(test: Node, then: Callable[[], Tracer], otherwise: Callable[[], Tracer]) -> Tracer:
    """Only one of the two runs. They give arrays of one form."""
    b, tapes = builder(), []
    for side in (then, otherwise):
        with b.nested():
            tapes.append(b.finish([side().node]))
    return Tracer(b.cond(test, *tapes)[0])
