"""Follow each element of a tiled primitive's result through elementwise work, reshapes and transposes.

    y = max(transpose(reshape(product)), 0)    ->    product[i, j] ends as y[i // 9, j, i % 9]

With that index, `y` has the primitive's own threads, and so can be its writer.
"""

from __future__ import annotations

from typing import NamedTuple

from samebits.tape.fusion.materialization import Materialization, is_rearrangement
from samebits.tape.fusion.terms import Index, Terms
from samebits.tape.ir import nodes, windows
from samebits.tape.ir.nodes import Node


class Order(NamedTuple):
    time: int  # Of several results, only the last can have the node in its writer.
    result: Node
    shape: nodes.Shape
    at: Index


class Orders(dict[Node, Order]):
    def __init__(self, materialization: Materialization, terms: Terms) -> None:
        self._materialization, self._terms = materialization, terms

    def follow(self, node: Node) -> None:
        """Call it for each node of a tape, in order."""
        terms = self._terms
        if self._materialization.has_tiled_writer(node):
            self[node] = Order(len(self), node, node.shape, terms.positions(node.shape))
            return
        known = [self[each] for each in node.operands if each in self and each.size == node.size]
        if not (known and (isinstance(node, nodes.Apply) or is_rearrangement(node))):
            return
        order = max(known, key=lambda each: each.time)
        index = order.at
        if isinstance(node, nodes.View):
            axes = windows.inverse(node.window, node.shape)
            index = tuple(
                terms.linear(start, [(index[along], step)] if step else []) for start, step, along in axes
            )
        elif order.shape != node.shape:
            index = terms.unflatten(terms.flatten(index, order.shape), node.shape)
        self[node] = order._replace(shape=node.shape, at=index)
