"""Safepoint placement: choose the loops that must poll for Ctrl-C.

Needs: the body simplified.

Every loop polls, except for three kinds that end soon:

- One that makes a small constant number of turns, counting those of the loops inside it.
- One over a task's threads, which has no span. The pool polls between tasks.
- An inner loop of samebits' own kernels, whose time follows the size of their arrays, unless those are huge.
"""

from __future__ import annotations

from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Body
from samebits.passes.analysis.counted_loops import counted_loop
from samebits.source import is_built_in

_MOST_UNPOLLED_TURNS = 1 << 12
_LIBRARY_INNER_DEPTH = 2


class _Nest(NamedTuple):
    turns: int  # of the short loops
    depth: int  # of the others


def polling_loops(body: Body, *, has_huge_arrays: bool) -> dict[nodes.Loop, int]:
    """Each comes with the turns that the short loops inside it make in one of its own."""
    polling: dict[nodes.Loop, int] = {}

    def visit(statements: Body) -> _Nest:
        nests = [
            visit_loop(statement, visit(inner)) if isinstance(statement, nodes.Loop) else visit(inner)
            for statement in statements
            for inner in statement.bodies()
        ]
        return _Nest(sum(nest.turns for nest in nests), max((nest.depth for nest in nests), default=0))

    def visit_loop(loop: nodes.Loop, inside: _Nest) -> _Nest:
        if loop.span is None:
            return inside
        counted = counted_loop(loop)
        trips = counted.trip_count if counted else None
        if trips is not None and (turns := trips * (1 + inside.turns)) <= _MOST_UNPOLLED_TURNS:
            return _Nest(turns, inside.depth)
        if has_huge_arrays or inside.depth >= _LIBRARY_INNER_DEPTH or not is_built_in(loop.span):
            polling[loop] = inside.turns
        return _Nest(inside.turns, inside.depth + 1)

    visit(body)
    return polling
