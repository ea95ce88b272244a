"""Dependence analysis: prove that no turn of a loop touches an element that another turn stores.

    for i in range(n): a[i, 1:] = a[i, :-1] + a[n, 1:]    independent: two turns' rows differ, and are not n

Each carried array must pass through the turn as a chain of stores, so that all turns can work on it in place.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from samebits.tape.fusion.tasks import results_of
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.ir.symbolic import Atom, bounds
from samebits.tape.nests.indices import Index, any_index, are_apart, placed, unknown

_MOST_PAIRS = 1000  # of accesses to compare


class _NotInPlaceError(Exception):
    pass


def why_serial(loop: Node) -> str:
    """An empty string if the turns are independent."""
    if not isinstance(loop, nodes.Loop):
        return "a condition ends it"
    if not all(given.shape for given in loop.body.inputs[1:]):
        return "each turn passes a number to the next"
    for given, output in zip(loop.body.inputs[1:], loop.body.outputs, strict=True):
        accesses = Accesses()
        if not accesses.lead(loop.body, given, output):
            return "each turn needs a whole array from the one before"
        if store := accesses.conflict(loop):
            return f"another turn may use what line {store.span.line if store.span else 0} stores"
    return ""


class Accesses:
    """The elements of one array that a tape reads and stores."""

    def __init__(self) -> None:
        self.reads: dict[Node, Index] = {}
        self.inputs: set[Node] = set()  # through which it enters the bodies of loops
        self.stores: dict[Node, Index] = {}

    def lead(self, tape: Tape, first: Node, last: Node) -> bool:
        """Note them, and say whether they turn `first` into `last`, with no use of an outdated version."""
        self.inputs.add(first)
        try:
            return self._follow(tape, first) is last and tape.outputs.count(last) == 1
        except _NotInPlaceError:
            return False

    def _follow(self, tape: Tape, version: Node) -> Node:
        outdated, results = set[Node](), results_of(tape)
        for node in tape.nodes:
            uses = node.uses()
            if not outdated.isdisjoint(uses) or (
                uses.count(version) > 1 and not isinstance(node, nodes.Cond)
            ):
                raise _NotInPlaceError
            if version in uses and (following := self._after(node, version, results[node])) is not version:
                outdated.add(version)
                version = following
        if not outdated.isdisjoint(tape.outputs):
            raise _NotInPlaceError
        return version

    def _after(self, node: Node, version: Node, results: dict[int, Node]) -> Node:
        match node:
            case nodes.View():
                self.reads[node] = placed(node, any_index(node.shape))
                return version
            case nodes.Gather() if node.operands[0] is version:
                self.reads[node] = _any_of(node.operands[1:])
                return version
            case nodes.Update() if node.operands[0] is version:
                self.stores[node] = placed(node, any_index(node.operands[1].shape))
                return node
            case nodes.Scatter() if node.operands[0] is version:
                self.stores[node] = _any_of(node.operands[3:])
                return node
            case nodes.Loop() | nodes.While() if version in node.operands:
                at, is_counted = node.operands.index(version) - 1, isinstance(node, nodes.Loop)
                given, output = node.body.inputs[at + is_counted], node.body.outputs[at + (not is_counted)]
                if at in results and self.lead(node.body, given, output):
                    return results[at]
            case nodes.Loop() | nodes.While() | nodes.Cond():
                ends = [(tape, self._follow(tape, version)) for tape in node.tapes()]
                if all(end is version and end not in tape.outputs for tape, end in ends):
                    return version
                for at, result in results.items() if isinstance(node, nodes.Cond) else ():
                    if all(tape.outputs[at] is end and tape.outputs.count(end) == 1 for tape, end in ends):
                        return result
        raise _NotInPlaceError

    def conflict(self, loop: nodes.Loop) -> Node | None:
        """A store that may meet an access of another turn."""
        accesses = dict.fromkeys([*self.stores.values(), *self.reads.values()])
        if len(self.stores) * len(accesses) > _MOST_PAIRS:
            return next(iter(self.stores))
        last = integer_of(loop.operands[0]) - 1
        first = unknown(0, last - 1)
        earlier, later = InTurn(loop, first), InTurn(loop, unknown(first + 1, last))
        for store, stored in self.stores.items():
            pairs = (pair for other in accesses for pair in ((stored, other), (other, stored)))
            if not all(_differ(earlier.index(one), later.index(two)) for one, two in pairs):
                return store
        return None


def _any_of(indices: tuple[Node, ...]) -> Index:
    return tuple(unknown(*bounds(integer_of(each))) if each.shape else integer_of(each) for each in indices)


def _differ(one: Index, other: Index) -> bool:
    """`np.ndindex` gives `k // n` and `k % n`, of which neither alone tells the turns apart."""
    joined = one[-1], other[-1]
    for pair in zip(one[-2::-1], other[-2::-1], strict=True):
        period = next((-factor for atom, factor in symbolic.terms_of(joined[0]) if atom.op == "floordiv"), 0)
        if not period:
            break
        joined = joined[0] + period * pair[0], joined[1] + period * pair[1]
    return are_apart((*one, joined[0]), (*other, joined[1]))


def made_in(body: Tape) -> set[Node]:
    tapes = [body, *(tape for node in nodes.walk(body) for tape in node.tapes())]
    return {node for tape in tapes for node in (*tape.inputs, *tape.nodes)}


class InTurn:
    """A loop's integers as they are in one turn, perhaps at given turns of `inner` loops, by their counters.

    All else that the turn itself computes gets new variables.
    """

    def __init__(self, loop: nodes.Loop, turn: int, inner: Mapping[Node, int] | None = None) -> None:
        self._turns = {loop.body.inputs[0]: turn, **(inner or {})}
        self._inner, self._atom = made_in(loop.body), cache(self._renamed)

    def placed(self, view: nodes.View, index: Index) -> Index:
        """Where the view finds an element, whose index is already in this turn's terms."""
        first = self.index(placed(view, (0,) * len(index)))
        return tuple(
            start + (step * index[along] if step else 0)
            for start, (_, step, along) in zip(first, view.window, strict=True)
        )

    def index(self, index: Index) -> Index:
        return tuple(map(self.number, index))

    def number(self, number: int) -> int:
        scaled = [(self._atom(atom), factor) for atom, factor in symbolic.terms_of(number)]
        return symbolic.linear([(symbolic.addend_of(number), 1), *scaled])

    def _renamed(self, atom: Atom) -> int:
        node = atom.node
        if node is None:
            return symbolic.combined(atom.op, *map(self.number, atom.args))
        if node in self._turns:
            return self._turns[node]
        if node not in self._inner and type(node) is not Node:
            return symbolic.variable(node, *atom.args)
        if isinstance(node, nodes.Bounded):
            value = self.number(integer_of(node.operands[0]))
            if not set(symbolic.nodes_in([value])).isdisjoint(symbolic.nodes_in(self._turns.values())):
                return value
        return unknown(*map(self.number, atom.args))
