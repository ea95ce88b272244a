"""Store forwarding: read a plane of an array's last axis from the value that was stored there.

    c1 = update c0, v at [:, :, 3]          c1 = update c0, v at [:, :, 3]
    w = exp(view c1 at [:, :, 3])     ->    w = exp(v)

Such a plane has one element in each cache line. Once nothing reads the array between its stores,
neighbouring planes can be computed and stored by one kernel. It needs the nodes in program order.
"""

from __future__ import annotations

from samebits.tape.ir import nodes, windows
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node, Tape, Update, View

_FEWEST_ELEMENTS = 512  # of a plane
_MOST_SELECTED = 7  # planes


class StoreForwarding:
    def __init__(self, builder: Builder) -> None:
        self._b = builder
        # For the last of a run of stores of planes: the array before them, and the latest at each position.
        self._runs: dict[Node, tuple[Node, dict[int, Update]]] = {}

    def forwarded(self, node: Node) -> Node:
        """Takes the nodes in program order, and gives an equal node for each."""
        if isinstance(node, Update) and (whole := self._rejoined(node)):
            return whole
        if isinstance(node, Update) and node not in self._runs and _is_plane(node, node.operands[1].size):
            first, latest = self._runs[node] = self._runs.pop(node.operands[0], (node.operands[0], {}))
            latest[node.window[-1].start] = node
        elif isinstance(node, View) and node.operands[0] in self._runs and _is_plane(node, node.size):
            first, latest = self._runs[node.operands[0]]
            store = latest.get(node.window[-1].start)
            if store is None:
                return self._b.view(first, node.window, node.shape)
            value = store.operands[1]
            if (window := windows.inside(node.window, node.shape, store.window, value.shape)) is not None:
                return self._b.view(value, window, node.shape)
        return node

    def selected(self, node: Node) -> Node:
        """For work on all of a new array of a few planes, such as a cross product: a choice among those.

        That fuses, and a thread that takes a whole row makes no choice at all.
        """
        b, (first, latest) = self._b, self._runs.get(node, (None, {}))
        if not isinstance(first, nodes.Constant) or node.shape[-1] > _MOST_SELECTED:
            return node
        planes = windows.whole(node.shape)[:-1]
        if any(store.window[:-1] != planes or not _fills_a_plane(store) for store in latest.values()):
            return node
        chosen: Node = first
        for position, store in latest.items():
            plane = b.reshape(store.operands[1], (*node.shape[:-1], 1))
            chosen = b.op("select", b.op("eq", b.iota(node.shape[-1]), position), plane, chosen)
        return chosen

    def _rejoined(self, last: Update) -> Node | None:
        """The array whose two planes this store and the one before put together again, as complex parts."""
        first, value = last.operands[:2]
        if not (isinstance(first, Update) and isinstance(value, View) and last.shape[-1:] == (2,)):
            return None
        whole = value.operands[0]
        for store in first, last:
            part = store.operands[1]
            if whole.shape != last.shape or 2 * part.size != whole.size or not _is_of_last_axis(store):
                return None
            if part is not self._b.view(whole, store.window, part.shape):
                return None
        return whole if first.window[-1].start != last.window[-1].start else None


def _is_plane(node: View | Update, size: int) -> bool:
    return size >= _FEWEST_ELEMENTS and _is_of_last_axis(node)


def _fills_a_plane(store: Update) -> bool:
    return store.operands[1].size * store.shape[-1] == store.size


def _is_of_last_axis(node: View | Update) -> bool:
    return bool(node.window) and not (node.moved or node.window[-1].step)


def skip_overwritten(tape: Tape) -> None:
    """Let a store pass over the one before it, if that has the same window and nothing else sees it."""
    users = nodes.users_of(tape)
    own = set(tape.nodes)
    for node in tape.nodes:
        if isinstance(node, Update) and isinstance(base := node.operands[0], Update) and base in own:
            if users[base] == 1 and _target(base) == _target(node):
                node.operands = base.operands[0], *node.operands[1:]


def _target(store: Update) -> tuple[nodes.Window, nodes.Shape, tuple[int, ...], tuple[Node, ...]]:
    return store.window, store.operands[1].shape, store.moved, store.operands[2:]
