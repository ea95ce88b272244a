"""Extents that may be known only at run time: take them from a caller, and test them now or when it runs."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from samebits.tape.ir import symbolic, windows
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.nodes import Node, Shape
from samebits.tape.ir.symbolic import Symbolic, at_most, bounds
from samebits.tracing.core.refusals import LaunchValueError
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.storage import Windowed, phantom
from samebits.tracing.core.tracer import Tracer, as_integer, has_axes, unknown

_MOST_FOR_A_STAND_IN = 1 << 24

_NEGATIVE = Complaint(LaunchValueError, "an array cannot have the extent {value}", "use max(n, 0)")
_MISSHAPEN = Complaint(
    LaunchValueError, "an array of size {value} cannot take this shape", "slice it to a size that fits"
)


def sizes_from(value: Any) -> Shape:
    """One integer or several, of which some may be symbolic.

    A stand-in without a useful bound is better known, if it is an int that changes between calls; or if
    there are several, as in `reshape(blocks, -1)`, since each would get room for its greatest value.
    """
    is_several = isinstance(value, tuple | list | range) or has_axes(value)
    sizes = tuple(map(as_integer, value if is_several else (value,)))
    unbounded = [each for each in sizes if type(each) is Symbolic and bounds(each)[1] > _MOST_FOR_A_STAND_IN]
    for node in map(builder().integer, unbounded):
        culprits = current().culprits_of(node)
        if culprits and (len(unbounded) + (-1 in sizes) > 1 or all(type(each) is str for each in culprits)):
            raise unknown(node)
    return sizes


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


def reshaped(shape: Shape, wanted: Shape) -> Shape:
    """`wanted`, with the extent that -1 stands for."""
    if symbolic.is_static(shape + wanted):
        return phantom(shape, None).reshape(wanted).shape
    size, given = prod(shape), shape_from([each for each in wanted if each != -1])
    if len(given) + 1 == len(wanted) and not is_shorter(rest := prod(given), 1):
        missing = size // rest if size // rest * rest == size else size // symbolic.larger(rest, 1)
        given = (*given[: (at := wanted.index(-1))], missing, *given[at:])
    if len(given) != len(wanted) or not symbolic.may_be_equal(size, prod(given)):
        raise ValueError(f"cannot reshape an array of shape {shape} into the shape {wanted}")
    b = builder()
    if size != prod(given):
        b.check(b.integer(size), b.op("eq", b.integer(size), prod(given)), _MISSHAPEN)
    return given


# The next tests say what is known now. If only a run can tell they give False, and that run faults.


def is_shorter(extent: int, least: int) -> bool:
    if at_most(least, extent) is False:
        return True
    wanted = "more" if type(least) is Symbolic else f"at least {least}"
    why = f"this needs {wanted} elements, but there are {{value}}"
    why = "this needs an array that is not empty" if least == 1 else why
    _require_at_least(extent, least, Complaint(LaunchValueError, why, "test the length first"))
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
        own in (1, wanted) or not symbolic.is_static((own, wanted)) for own, wanted in pairs
    )


def with_shape(x: Any, shape: Shape) -> Any:
    """A view of its first elements, for extents that are known to be no greater than its own."""
    return x if x.shape == shape else x.through(Windowed(windows.whole(x.shape), shape), shape)


def matched(x: Any, shape: Shape) -> Any:
    """`x` with this very shape, if only a run can tell that it has it. That run faults if it has not.

    A primitive sees each operand padded to its own bounds, so those that go together need one shape.
    """
    if symbolic.is_static(x.shape + shape):
        return x
    if differ(x.shape, shape):
        raise ValueError(f"an array of shape {x.shape} is given where the shape {shape} is needed")
    return with_shape(x, shape)


def tightest(*equal: int) -> int:
    """Of extents that are equal when it runs, the one about which most is known now."""
    return min(equal, key=lambda extent: (type(extent) is Symbolic, bounds(extent)[1]))


def either(test: Node, then: Callable[[], Tracer], otherwise: Callable[[], Tracer]) -> Tracer:
    """Only one of the two runs. They give arrays of one form."""
    b, tapes = builder(), []
    for side in (then, otherwise):
        with b.nested():
            tapes.append(b.finish([side().node]))
    return Tracer(b.cond(test, *tapes)[0])
