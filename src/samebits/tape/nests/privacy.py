"""Find the parallel loops whose turns are small programs, which each iterate on arrays of their own.

    for i in range(n): y = start[i]; while not settled(y): y = step(y, table); out[i] = y

Such a turn is best run by one thread with private arrays, and on a CPU as one lane of a vector. Neighbours
then walk their arrays in step, so that every access is a whole vector's, even at an index from a table.
"""

from __future__ import annotations

from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.nests.indices import is_small

_LONGEST_ROW = 4096  # that is worth a copy


def has_private_turns(loop: nodes.Iterated) -> bool:
    inner = list(nodes.walk(loop.body))
    if any(node.lengths for node in inner) or not any(map(_iterates_on_arrays, inner)):
        return False
    varying = varying_in(loop)
    loops = (node for node in inner if isinstance(node, nodes.Iterated))
    for node in dict.fromkeys(each for nested in loops for each in nodes.within(nested)):
        is_read = isinstance(node, nodes.View | nodes.Gather) and not is_small(node.shape)
        if is_read and not varying.isdisjoint(node.operands[1:]):
            return False
        if isinstance(node, nodes.Loop) and node.operands[0] in varying:
            return False
    return True


def _iterates_on_arrays(node: Node) -> bool:
    """Whether it is a loop that makes all of a float array anew at each turn."""
    return isinstance(node, nodes.Iterated) and any(
        output.type.is_float and output.shape and not _is_stored_into(output) for output in node.body.outputs
    )


def _is_stored_into(node: Node) -> bool:
    return isinstance(node, nodes.Scatter) or (isinstance(node, nodes.Update) and bool(node.moved))


def rows_of_turn(loop: nodes.Iterated) -> set[Node]:
    """The turn's own parts of outer arrays that its inner loops read. Lanes would gather those each time."""
    captured = {
        each for node in loop.body.nodes if isinstance(node, nodes.Iterated) for each in node.body.captured
    }
    varying = varying_in(loop) & captured
    return {
        node for node in varying if isinstance(node, nodes.View) and node.moved and node.size <= _LONGEST_ROW
    }


def varying_in(loop: nodes.Iterated) -> set[Node]:
    """The nodes that may differ between its turns. An inner counter runs in step, and so does not."""
    varying = set(loop.body.inputs)

    def follow(tape: Tape) -> None:
        for node in tape.nodes:
            if not varying.isdisjoint(node.uses()):
                varying.add(node)
                for inner in node.tapes():
                    varying.update(inner.inputs[isinstance(node, nodes.Loop) :])
                    follow(inner)

    follow(loop.body)
    return varying
