"""Choose the elementwise nodes of a nest's tape that are stored, rather than computed at each read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from samebits.tape.fusion.materialization import work_of
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.nests.indices import is_small

DEFERRABLE = nodes.Apply, nodes.View, nodes.Reshape, nodes.Gather, nodes.Bounded, nodes.Check

_MOST_REPEATED_WORK = 3
_MOST_DEPTH = 48  # of operands of operands, which the emitter follows by recursion
_MOST_WAYS = 16
_OFTEN = frozenset(range(2))


def worth_storing(tape: Tape) -> set[Node]:
    stored, work, depth = set[Node](), defaultdict[Node, int](int), defaultdict[Node, int](int)
    deferrable: list[Node] = [n for n in tape.nodes if isinstance(n, DEFERRABLE) and not is_small(n.shape)]
    for node in deferrable:
        own = work_of(node.op, node.operands, node.type) if isinstance(node, nodes.Apply) else 0
        work[node] = own + max(work[operand] for operand in node.operands)
        depth[node] = 1 + max(depth[operand] for operand in node.operands)
        if depth[node] > _MOST_DEPTH:
            stored.add(node)
            work[node] = depth[node] = 0
    # The ways in which each node is read: by which statement, and through which views.
    ways: dict[Node, set[Hashable]] = defaultdict(set)
    for position, output in enumerate(tape.outputs):
        ways[output].add(("output", position))
    candidates = set(deferrable)
    for node in reversed(tape.nodes):
        own_ways = ways[node]
        is_repeated = len(own_ways) > (1 if work[node] > _MOST_REPEATED_WORK else _MOST_WAYS)
        if (
            isinstance(node, nodes.Apply)
            and node in candidates
            and (is_repeated or _is_next(node, tape, ways))
        ):
            stored.add(node)
        if node in stored or node not in candidates:
            own_ways = {node}
        elif isinstance(node, nodes.Check):
            ways[node.operands[1]].add(node)
        elif not isinstance(node, nodes.Apply | nodes.Bounded):
            own_ways = {(way, node) for way in own_ways}
        for operand in node.uses():
            ways[operand] |= {(way, node) for way in _OFTEN} if _repeats(node, operand) else own_ways
    return stored


def _is_next(node: Node, tape: Tape, ways: dict[Node, set[Hashable]]) -> bool:
    """An output must be stored anyway, so its other readers may as well load it."""
    return len(ways[node]) > 1 and node in tape.outputs


def _repeats(user: Node, operand: Node) -> bool:
    """Whether the user reads some elements of the operand several times."""
    match user:
        case nodes.Loop() | nodes.While():
            return operand not in user.operands
        case nodes.MatMul():
            return user.shape[-1 if operand is user.operands[0] else -2] != 1
        case nodes.Reduce():
            return user.op.startswith("arg")
        case nodes.Apply() | nodes.View() | nodes.Gather():
            return _long_axes(operand) < _long_axes(user)
    return False


def _long_axes(node: Node) -> int:
    return len(node.shape) - node.shape.count(1)
