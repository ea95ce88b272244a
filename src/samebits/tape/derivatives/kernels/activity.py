"""Activity analysis of a kernel: the values and buffers that vary with a source and that a target needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Statement, Value
from samebits.tape.derivatives.activity import reached, varying_arguments
from samebits.tape.derivatives.refusals import no_derivative

Item = Value | Buffer


def active_in(body: Body, sources: Iterable[Item], targets: Iterable[Item]) -> set[Item]:
    found = flows_in(body)
    return reached(sources, found) & reached(targets, (flow[::-1] for flow in found))


def flows_in(body: Body) -> list[tuple[Item, Item]]:
    """Each pair is an item, and one that varies with it. The bits of a float vary too."""
    return [flow for statement in nodes.walk(body) for flow in _flows(statement)]


def _flows(statement: Statement) -> Iterator[tuple[Item, Item]]:
    match statement:
        case nodes.Apply(args=args) | nodes.InlinedCall(args=args):
            yield from ((args[at], result) for at in varying_in(statement) for result in statement.results())
        case nodes.Load():
            yield statement.buffer, statement.result
        case nodes.Store():
            yield statement.value, statement.buffer
        case nodes.Atomic():
            yield from ((arg, statement.buffer) for arg in statement.args)
        case nodes.Collective():
            yield statement.args[0], statement.result
        case nodes.MultiplyTile(a=a, b=b, totals=totals):
            yield from ((a.buffer, totals), (b.buffer, totals))
        case nodes.Jump() | nodes.Loop():
            yield from ((given, value) for value, given in nodes.bindings(statement))


def varying_in(statement: nodes.Apply | nodes.InlinedCall) -> Sequence[int]:
    """The positions of the arguments that its results vary with."""
    if isinstance(statement, nodes.InlinedCall):
        return range(len(statement.args))
    return varying_arguments(statement.op, [arg.type for arg in statement.args], statement.result.type)


def is_touched(statement: Statement, active: set[Item]) -> bool:
    """Whether the statement itself, without its bodies, has anything to do for a derivative."""
    if isinstance(statement, nodes.Store):  # even a constant hides what was there
        return statement.buffer in active
    return any(origin in active and user in active for origin, user in _flows(statement))


def require_rules(kernel: str, body: Body, active: set[Item]) -> None:
    """Refuse a kernel whose threads work together, and floats that are made from the bits of others."""
    for statement in nodes.walk(body):
        if isinstance(statement, nodes.Barrier):
            raise no_derivative(f"kernel `{kernel}` has a barrier, so it", statement.span)
        if isinstance(statement, nodes.Collective | nodes.MultiplyTile):
            raise no_derivative(f"kernel `{kernel}` has a collective, so it", statement.span)
        if isinstance(statement, nodes.Access) and statement.buffer.space is nodes.Space.SHARED:
            raise no_derivative(f"kernel `{kernel}` has shared memory, so it", statement.buffer.span)
        if isinstance(statement, nodes.Apply) and statement.result in active:
            if not statement.result.type.is_float:
                raise no_derivative("looking at the bits of a float", statement.span)
