"""Where a slice lies on its axis, when its bounds or its step may be known only at run time."""

from __future__ import annotations

import operator
from typing import Any

from samebits.ir.types import I64, U64
from samebits.tape.ir import nodes, windows
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Constant, Node
from samebits.tape.ir.symbolic import Symbolic, at_most, bounds, clamped, larger
from samebits.tracing.core.refusals import LaunchValueError
from samebits.tracing.core.state import Origin, builder, current
from samebits.tracing.core.tracer import Operand, Tracer, as_integer, lift

_NO_STEP = Complaint(LaunchValueError, "the step of a slice or a range cannot be zero", "test it first")


def index_node(index: Operand) -> Node:
    node = lift(index).node
    return builder().cast(builder().op("min", node, I64.highest) if node.type is U64 else node, I64)


def placed(part: slice, extent: int, axis: int) -> tuple[int, int, int]:
    """The start, the step and the length.

    The length of `a[p : p + 3]` stands in for 3. Where that is needed, the slice must fit its axis.
    """
    if Tracer not in (type(part.start), type(part.stop), type(part.step)):
        return windows.sliced(part, extent)
    trace, b = current(), builder()
    step = 1 if part.step is None else nonzero_step(as_integer(part.step))
    most, site = _length_if_inside(part, step), ("a slice", b.span)
    is_data = most and not trace.is_stand_in(part.start.node)
    if is_data and (site in trace.hints.unrolled or trace.hints.is_cautious):
        return _start_inside(part, (most - 1) * abs(step) + 1, step, extent, axis), step, most
    start, stop = _counted(part.start, extent), _counted(part.stop, extent)
    if at_most(0, step) is None:
        ways = (windows.sliced(slice(start, stop, each), extent) for each in _either_way(step))
        first, _, length = (_if_negative(step, *pair) for pair in zip(*ways, strict=True))
        return first, step, clamped(length, 0, extent)
    first, step, length = windows.sliced(slice(start, stop, step), extent)
    if type(length) is Symbolic and (is_data or 0 < most < bounds(length)[1]):
        ends = b.integer(0), b.integer(min(most, bounds(extent)[1]))
        length = integer_of(node := b.make(nodes.Bounded, I64, (), (b.integer(length), *ends)))
        if is_data:
            trace.origins[node], trace.hints.is_bold = Origin(frozenset([site])), True
    return first, step, length


def nonzero_step(step: int) -> int:
    """The same number, with what its bounds then say of its sign."""
    if type(step) is not Symbolic:
        return step
    b = builder()
    b.check(b.integer(step), b.op("ne", b.integer(step), 0), _NO_STEP)
    return larger(step, 1) if at_most(0, step) else -larger(-step, 1) if at_most(step, 0) else step


def length_of_range(start: int, stop: int, step: int) -> int:
    """For a step of either sign."""
    if at_most(0, step) is not None:
        return windows.length_of_range(start, stop, step)
    return larger(
        _if_negative(step, *(windows.length_of_range(start, stop, each) for each in _either_way(step))), 0
    )


def _either_way(step: int) -> tuple[int, int]:
    return -larger(-step, 1), larger(step, 1)


def _if_negative(number: int, then: int, otherwise: int) -> int:
    b = builder()
    return integer_of(b.op("select", b.op("lt", b.integer(number), 0), b.integer(then), b.integer(otherwise)))


def _counted(bound: Any, extent: int) -> int | None:
    """A symbolic bound, once it has counted back from the end."""
    if bound is None or type(number := as_integer(bound)) is not Symbolic:
        return None if bound is None else number
    if at_most(0, number) is None:
        return _if_negative(number, number + extent, number)
    counted = number if at_most(0, number) else number + extent
    return counted if type(counted) is Symbolic or counted >= 0 else -bounds(extent)[1] - 1


def _length_if_inside(part: slice, step: int) -> int:
    """Of a slice whose bounds are traced, but a fixed distance apart. Else 0."""
    ends = part.start, part.stop
    if type(step) is Symbolic or not all(type(end) is Tracer and end.type.is_integer for end in ends):
        return 0
    terms: dict[Node | None, int] = {}
    _add_terms(index_node(part.stop), 1, terms)
    _add_terms(index_node(part.start), -1, terms)
    reach = terms.pop(None, 0)
    return 0 if any(terms.values()) else len(range(0, reach, operator.index(step)))


def _add_terms(node: Node, factor: int, terms: dict[Node | None, int]) -> None:
    """Add an integer to a sum of multiples of nodes. None stands for 1."""
    op, operands = getattr(node, "op", None) if type(node) is nodes.Apply else None, node.operands
    known = [each for each in operands if isinstance(each, Constant)]
    if isinstance(node, Constant):
        terms[None] = terms.get(None, 0) + factor * node.type.wrap(node.bits)
    elif op in ("add", "sub"):
        _add_terms(operands[0], factor, terms)
        _add_terms(operands[1], factor if op == "add" else -factor, terms)
    elif op == "mul" and known:
        _add_terms(operands[operands[0] is known[0]], factor * node.type.wrap(known[0].bits), terms)
    elif op == "cast" and operands[0].type.is_integer and node.type is I64:
        _add_terms(operands[0], factor, terms)
    else:
        terms[node] = terms.get(node, 0) + factor


def _start_inside(part: slice, width: int, step: int, extent: int, axis: int) -> int:
    if at_most(width, extent) is False:
        raise IndexError(f"a slice over {width} elements does not fit axis {axis}, of size {extent}")
    b, behind = builder(), 0 if step > 0 else width - 1
    lowest = b.op("sub", index_node(part.start), behind)
    what = f"the starts of a slice of fixed length on axis {axis}"
    return integer_of(b.within(lowest, extent - width + 1, "raise", what)) + behind
