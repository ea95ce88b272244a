"""Load hoisting: start a GPU thread's first loads before its arithmetic, so that it waits for memory once.

Needs: bounds lowered, and the body simplified.

The driver's compiler would do so itself, but not across a division or a square root, which have branches.

    a = x[i]                a = x[i]
    r = sqrt(a)     =>      b = y[i]
    b = y[i]                r = sqrt(a)
"""

from __future__ import annotations

from itertools import takewhile

from samebits.ir import nodes
from samebits.ir.nodes import Body, Statement, Value

_MOST_LOADS = 8  # each holds registers until it is used


def hoist_loads(body: Body) -> Body:
    early, rest = first_loads(body)
    return early + rest


def first_loads(body: Body) -> tuple[Body, Body]:
    """Those loads with what they need, and the other statements."""
    opening = list(takewhile(lambda statement: isinstance(statement, nodes.Definition | nodes.Load), body))
    loads = [statement for statement in opening if isinstance(statement, nodes.Load)]
    early: set[Statement] = set(loads[:_MOST_LOADS])
    needed: set[Value] = set()
    for statement in reversed(opening):
        if statement in early or not needed.isdisjoint(statement.results()):
            early.add(statement)
            needed.update(statement.operands())
    return [each for each in body if each in early], [each for each in body if each not in early]
