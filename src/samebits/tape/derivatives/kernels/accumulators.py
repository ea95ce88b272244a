"""Find the loops whose adjoints may take the turns in their own order, and so need no checkpoints.

In `for j in ...: total += f(j)`, the total's adjoint is the same on every turn. So the adjoint is the same
loop, with the adjoint of `f(j)` as its body.
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.nodes import Statement, Value
from samebits.passes.core.lowered import introduced_in
from samebits.tape.derivatives.activity import reached
from samebits.tape.derivatives.kernels.activity import Item, flows_in


def accumulators_of(loop: nodes.Loop, active: set[Item]) -> dict[Value, set[Item]] | None:
    """For each active value of the head, those that are it plus something. None if order matters."""
    if not nodes.ends_at(loop.body, loop.head) or _has_ordered_accesses(loop, active):
        return None
    inside = introduced_in(loop.body)
    in_a_turn = {each for each in active if each in inside or not isinstance(each, Value)}
    flows = [(origin, user) for origin, user in flows_in(loop.body) if user in in_a_turn]
    sums = {value: reached([value], flows) for value in loop.head.values if value in active}
    for value, totals in sums.items():
        if not inside.issuperset(totals - {value}):  # it reaches memory
            return None
        for head, given in zip(loop.head.values, loop.body[-1].operands(), strict=True):
            if head in active and (given in totals) != (head is value):
                return None
        if not all(_only_adds(statement, totals - {value}, totals) for statement in nodes.walk(loop.body)):
            return None
    return sums


def _has_ordered_accesses(loop: nodes.Loop, active: set[Item]) -> bool:
    """Whether one turn's adjoint may change an element of memory that another's reads."""
    shared = active - {each.buffer for each in nodes.find(loop.body, nodes.Declare)}
    loaded, stored, added = (
        {each.buffer for each in nodes.find(loop.body, kind)} & shared
        for kind in (nodes.Load, nodes.Store, nodes.Atomic)
    )
    return bool(stored or loaded & added)


def _only_adds(statement: Statement, made: set[Item], totals: set[Item]) -> bool:
    """Whether it passes a total on exactly once, if it makes one."""
    if isinstance(statement, nodes.Jump | nodes.Loop):
        return all(given in totals for value, given in nodes.bindings(statement) if value in made)
    if isinstance(statement, nodes.Construct) or made.isdisjoint(statement.results()):
        return True
    places = [at for at, operand in enumerate(statement.operands()) if operand in totals]
    passed = {"add": ([0], [1]), "sub": ([0],), "fma": ([2],), "select": ([1, 2],)}
    return isinstance(statement, nodes.Apply) and places in passed.get(statement.op, ())
