"""Run the chains of many turns side by side, as a blocked substitution does.

    for i in range(n): x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]

Each turn waits for the one before, and each link of its chain for the link before. But link k needs only turn
k. So after a block of turns, every later turn can take that block's links, in parallel, and keep its total so
far in an array. Chains of one length are taken whole, several at a time. Each chain has the same
links in the same order as before.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS, Execution
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import LEAVES, Node
from samebits.tape.ir.rewriting import Copier
from samebits.tape.ir.symbolic import at_most, smaller
from samebits.tape.nests.dependence import Accesses, InTurn, made_in
from samebits.tape.nests.indices import are_apart, coefficient, most, offsets_of, unknown
from samebits.tape.transforms.loops import counted


class Blocking(NamedTuple):
    sizes: tuple[int, ...]  # of blocks, and of the blocks in those
    together: int  # the chains of one thread, which hide each other's latency
    fewest_turns: int


BLOCKINGS = {SIMD_WORKERS: Blocking((1024, 128, 16), 6, 128), SIMT_GROUPS: Blocking((128, 1), 1, 32)}
_MOST_TURNS = 1 << 24
_LONG_ROW = 64
_MOST_NODES = 40  # that a link needs


class _Chain(NamedTuple):
    """A product of two vectors, or a loop over one number. In turn i it has `slope * i + extra` links."""

    node: Node
    slope: int  # 0 or 1
    extra: int
    needs: list[Node]  # of the turn's other nodes


def with_chains_ahead(b: Builder, loop: nodes.Loop, execution: Execution) -> Sequence[Node] | None:
    """The loop's results, if it has such a chain."""
    blocking, turns = BLOCKINGS[execution], most(integer_of(loop.operands[0]))
    if blocking.fewest_turns <= turns <= _MOST_TURNS:
        for node in loop.body.nodes:
            chain = _chain_at(node, loop)
            if not chain or not (chain.slope or (blocking.together > 1 and _walks_own_row(chain, loop))):
                continue
            if _may_run_ahead(chain, loop):
                sizes = [size for size in blocking.sizes if 3 * size <= turns and chain.slope]
                return _Blocked(b, loop, chain, blocking.together).results(sizes)
    return None


def _chain_at(node: Node, loop: nodes.Loop) -> _Chain | None:
    if isinstance(node, nodes.MatMul) and node.shape == (1, 1) and node.type.is_float:
        length, inner = node.operands[0].shape[-1], list[Node]()
    elif isinstance(node, nodes.Loop) and [shape for _, shape in node.results] == [()]:
        length, inner = integer_of(node.operands[0]), node.body.nodes
    else:
        return None
    body, own = loop.body, made_in(loop.body)
    needed = nodes.needed_by(node.uses(), body.nodes)
    needs = [each for each in body.nodes if each in needed]
    counters = [each.inputs[0] for each in (body, *node.tapes())]
    for each in (*needs, *inner):
        is_counter = isinstance(each, nodes.Bounded) and each.operands[0] in counters
        is_scalar = isinstance(each, nodes.Apply) and not each.shape
        if not (is_counter or is_scalar or isinstance(each, (nodes.View, *LEAVES))):
            return None
    counter = next((each for each in needs if body.inputs[0] in each.operands), None)
    for slope in (0, 1) if counter and len(needs) + len(inner) <= _MOST_NODES else ():
        extra = length - slope * integer_of(counter or node)
        if own.isdisjoint(symbolic.nodes_in([extra])) and at_most(0, extra):
            return _Chain(node, slope, extra, needs)
    return None


def _walks_own_row(chain: _Chain, loop: nodes.Loop) -> bool:
    """Along a long one. Other chains of one length do better as the lanes of a vector."""
    turn = InTurn(loop, counter := unknown(0, integer_of(loop.operands[0]) - 1))
    views = (each for each in (*chain.needs, *nodes.within(chain.node)) if isinstance(each, nodes.View))
    rows = (at for view in views for axis, at in offsets_of(view).items() if axis < len(view.window) - 1)
    return most(chain.extra) >= _LONG_ROW and any(coefficient(turn.number(at), counter) for at in rows)


def _may_run_ahead(chain: _Chain, loop: nodes.Loop) -> bool:
    """Whether no turn stores what is read for the start of a later chain, or for a link that precedes it."""
    body, node = loop.body, chain.node
    turn = unknown(1, integer_of(loop.operands[0]) - 1)
    between = unknown(0, turn - 1)
    link = unknown(0, chain.slope * between + chain.extra - 1)
    inner = node.body.nodes if isinstance(node, nodes.Loop) else []
    reader = InTurn(loop, turn, {each.inputs[0]: link for each in node.tapes()})
    writer = InTurn(loop, between)
    for given, output in zip(body.inputs[1:], body.outputs, strict=True):
        users = [each for each in (*chain.needs, *inner, node) if given in each.operands]
        outputs = node.body.outputs if isinstance(node, nodes.Loop) else ()
        if not (users or given in outputs):
            continue
        accesses = Accesses()
        if not (given.shape and accesses.lead(body, given, output)):
            return False
        for user in users:
            if not isinstance(user, nodes.View):
                return False
            index = reader.index(accesses.reads[user])
            if user in node.operands and isinstance(node, nodes.MatMul):
                index = reader.placed(user, tuple(0 if n == 1 else link for n in user.shape))
            if not all(are_apart(index, writer.index(stored)) for stored in accesses.stores.values()):
                return False
    return True


class _Blocked:
    """The state is the loop's own, and then the array of totals."""

    def __init__(self, b: Builder, loop: nodes.Loop, chain: _Chain, together: int) -> None:
        self._b, self._loop, self._chain, self._together = b, loop, chain, together
        self._count = count = integer_of(loop.operands[0])
        if type(count) is int:  # its remainders would end up in the code, which could serve no other size
            self._count = symbolic.variable(loop.operands[0], count, count)

    def results(self, sizes: Sequence[int]) -> list[Node]:
        b, node, state = self._b, self._chain.node, self._loop.operands[1:]

        def start(turn: int, totals: list[Node]) -> list[Node]:
            return [b.store(totals[0], [turn], self._entered(turn, state).get(node.operands[1]))]

        type_ = node.results[0].type if isinstance(node, nodes.Loop) else node.type
        totals = b.constant(0, type_, (most(self._count) + self._together,))
        if isinstance(node, nodes.Loop):
            (totals,) = counted(b, self._count, [totals], start)
        if self._chain.extra != 0:
            totals = self._ahead(0, self._count, self._chain.extra, state, totals)
        return self._turns(0, self._count, [*state, totals], sizes)[:-1]

    def _turns(self, first: int, count: int, state: list[Node], sizes: Sequence[int]) -> list[Node]:
        """These turns, whose totals have all the links of the first."""
        b = self._b
        if not sizes:
            return counted(b, count, state, lambda done, state: self._turn(first, done, state))
        size, *smaller_sizes = sizes

        def block(number: int, state: list[Node]) -> list[Node]:
            start, left = first + number * size, count - number * size
            *state, totals = self._turns(start, smaller(size, left), state, smaller_sizes)
            return [*state, self._ahead(start + size, left - size, size, state, totals)]

        return counted(b, (count + size - 1) // size, state, block)

    def _turn(self, first: int, done: int, state: list[Node]) -> list[Node]:
        b, node, body = self._b, self._chain.node, self._loop.body
        copier, at = self._entered(first + done, state[:-1]), body.nodes.index(node)
        copier.run(body.nodes[:at])
        (total,) = self._links(
            [copier], [b.index(state[-1], first + done)], first + done, self._chain.slope * done
        )
        copier.copies[node], copier.results[node] = b.broadcast(total, node.shape), [total]
        copier.run(body.nodes[at + 1 :])
        return [*map(copier.get, body.outputs), state[-1]]

    def _ahead(self, first: int, later: int, links: int, state: Sequence[Node], totals: Node) -> Node:
        """The totals, once so many turns from the first have taken the last links of the first."""
        b, together = self._b, self._together

        def group(number: int, given: list[Node]) -> list[Node]:
            (totals,) = given
            for counter in symbolic.nodes_in([number]):  # looser, or `later % together` would shape the code
                number = symbolic.variable(counter, 0, most(number) + 1)
            turns = [first + number * together + each for each in range(together)]
            copiers = [self._entered(smaller(turn, self._count - 1), state) for turn in turns]
            before = [b.index(totals, turn) for turn in turns]
            for turn, old, new in zip(turns, before, self._links(copiers, before, first, links), strict=True):
                is_real = b.op("lt", b.integer(turn - first), b.integer(later))
                totals = b.store(totals, [turn], b.op("select", is_real, new, old))
            return [totals]

        return counted(b, (later + together - 1) // together, [totals], group)[0]

    def _entered(self, turn: int, state: Sequence[Node]) -> Copier:
        bodies = self._loop.body, *self._chain.node.tapes()
        copier = _Counting(self._b, [body.inputs[0] for body in bodies])
        copier.copies.update(zip(self._loop.body.inputs, [self._b.integer(turn), *state], strict=True))
        copier.run(self._chain.needs)
        return copier

    def _links(
        self, turns: Sequence[Copier], totals: Sequence[Node], until: int, count: int
    ) -> Sequence[Node]:
        """Add to each turn's total so many links, which end where the chain of the turn `until` does."""
        b, node = self._b, self._chain.node

        def linked(turn: Copier, position: int, total: Node) -> Node:
            if isinstance(node, nodes.Loop):
                return turn.inline(node.body, [b.integer(position), total])[0]
            row, column = map(turn.get, node.operands)
            return b.op("fma", _element(b, row, 0, position), _element(b, column, position, 0), total)

        def link(number: int, totals: list[Node]) -> list[Node]:
            position = self._chain.slope * until + self._chain.extra - count + number
            return [linked(turn, position, total) for turn, total in zip(turns, totals, strict=True)]

        return counted(b, count, totals, link)


def _element(b: Builder, x: Node, *index: int) -> Node:
    return b.view(x, [nodes.Axis(position) for position in index], ())


class _Counting(Copier):
    """Where a counter was, there is now a sum of others, which is as surely in range."""

    def __init__(self, b: Builder, counters: Container[Node]) -> None:
        super().__init__(b)
        self._counters = counters

    def simple(self, node: Node, operands: list[Node]) -> Node:
        is_counter = isinstance(node, nodes.Bounded) and node.operands[0] in self._counters
        return operands[0] if is_counter else super().simple(node, operands)
