"""Find *ensembles*: parallel loops whose turns are small programs, each of which iterates on its own state.

    for i in range(n): y = start[i]; while not settled(y): y = step(y, table); out[i] = y

Such a turn is best run by one thread with private arrays, and on a CPU as one lane of a vector. Neighbours
then walk their arrays in step, so that every access is a whole vector's, even at an index from a table.
"""

from __future__ import annotations

from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.nests.dependence import why_serial
from samebits.tape.nests.indices import is_small

_LONGEST_ROW = 4096  # that is worth a copy


def is_ensemble(loop: Node) -> bool:
    if not isinstance(loop, nodes.Loop):
        return False
    inner = list(nodes.walk(loop.body))
    if any(node.lengths for node in inner):
        return False
    converges = any(isinstance(node, nodes.While) and _renewed(node) for node in inner)
    return (converges or (iterates_on_arrays(loop) and walks_in_step(loop))) and not why_serial(loop)


def iterates_on_arrays(loop: nodes.Iterated) -> bool:
    inner = (node for node in nodes.walk(loop.body) if isinstance(node, nodes.Iterated))
    return any(output.shape for node in inner for output in _renewed(node))


def _renewed(loop: nodes.Iterated) -> list[Node]:
    """The floats of its state that each turn makes anew."""
    return [
        output
        for output in loop.body.outputs
        if output.type.is_float
        and not (isinstance(output, nodes.Scatter) or (isinstance(output, nodes.Update) and output.moved))
    ]


def walks_in_step(loop: nodes.Iterated) -> bool:
    """Whether all turns' inner loops count equally far, and read their arrays at the same places."""
    varying = _varying_in(loop)
    loops = (node for node in nodes.walk(loop.body) if isinstance(node, nodes.Iterated))
    for node in dict.fromkeys(each for nested in loops for each in nodes.within(nested)):
        is_read = isinstance(node, nodes.View | nodes.Gather) and not is_small(node.shape)
        if is_read and not varying.isdisjoint(node.operands[1:]):
            return False
        if isinstance(node, nodes.Loop) and node.operands[0] in varying:
            return False
    return True


def rows_of_turn(loop: nodes.Iterated) -> set[Node]:
    """The turn's own parts of outer arrays that its inner loops read. Lanes would gather those each time."""
    loops = (node for node in loop.body.nodes if isinstance(node, nodes.Iterated))
    read = _varying_in(loop).intersection(each for node in loops for each in node.body.captured)
    return {
        node for node in read if isinstance(node, nodes.View) and node.moved and node.size <= _LONGEST_ROW
    }


def _varying_in(loop: nodes.Iterated) -> set[Node]:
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
