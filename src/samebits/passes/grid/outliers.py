"""Keep what a cell's two doubles could not take, as integer limbs (`limbs.py`).

A small ledger has a table of every limb of every cell, and a cell's link word marks the pairs of limbs in
use. A large one gives each cell a linked list. A node is a link, and then the two words for the addends that
start at one limb. A link holds the number of the next node and that limb. Nodes are handed out in order from
memory that is all zeros, so a node is ready as soon as it is linked, and relaxed atomics suffice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samebits.ir.builder import SsaVariable
from samebits.ir.nodes import Const, Label, Value
from samebits.ir.types import I64
from samebits.passes.core.ledger_layout import LIMB_BITS, NODE_WORDS, Count, limbs_of
from samebits.passes.grid import limbs
from samebits.passes.grid.ledgers import Ledger
from samebits.passes.grid.repeating import is_due

_CLAIMED = 1  # a link whose node is being allocated
_PATIENCE = 1024  # looks at such a link


def add_outlier(ledger: Ledger, copy: Value, cell: Value, value: Value) -> None:
    b, words, link = ledger.b, ledger.memory.words, ledger.link(copy, cell)

    def add_to_limbs(limb: Value, amounts: Sequence[Value]) -> list[Value]:
        first = SsaVariable()
        with b.branch(b.op("eq", ledger.sizes.nodes, 0)) as branch:
            with b.arm(branch, branch.then):
                b.atomic("or", words, [link], b.op("shl", Const.of(I64, 1), b.op("shr", limb, 1)))
                b.write(first, b.op("add", _table_row(ledger, copy, cell), limb))
            with b.arm(branch, branch.otherwise):
                b.write(first, b.op("add", _find_node(ledger, link, limb, dropped), 1))
        return [b.fetch("add", words, [b.op("add", b.read(first), n)], x) for n, x in enumerate(amounts)]

    with b.block() as dropped:
        if ledger.kind.may_overflow:
            with b.unless(is_due(ledger, cell)):
                b.jump(dropped)
            taken = b.fetch("load", ledger.memory.counts, ledger.count(Count.NODES))
            with b.when(b.op("lt", ledger.sizes.nodes, taken)):  # so this run is lost anyway
                b.jump(dropped)
        limbs.add_float(b, value, add_to_limbs)


def take_outliers(
    ledger: Ledger, copy: Value, cell: Value, include: Callable[[Value, Value], None], *carried: SsaVariable
) -> None:
    """Empty a cell's limbs, once all adds are done. `include` is given each limb and what it held."""
    b, words = ledger.b, ledger.memory.words

    def take(at: Value) -> Value:
        word = b.load(words, [at])
        b.store(words, [at], 0)
        return word

    head = ledger.link(copy, cell)
    with b.when(b.op("ne", b.load(words, [head]), 0)), b.branch(b.op("eq", ledger.sizes.nodes, 0)) as branch:
        with b.arm(branch, branch.then):
            marks, row, all_limbs = take(head), _table_row(ledger, copy, cell), limbs_of(ledger.kind.type)
            start = b.op("max", b.op("mul", b.op("ctz", marks), 2), all_limbs.start)
            stop = b.op("min", b.op("sub", 129, b.op("mul", b.op("clz", marks), 2)), all_limbs.stop)
            with b.count(start, stop, 1, *carried) as limb:
                include(limb, take(b.op("add", row, limb)))
        with b.arm(branch, branch.otherwise):
            link = b.variable(take(head))
            with b.loop(link, *carried) as done:
                node, limb = _unpack(ledger, b.read(link))
                for offset in range(NODE_WORDS - 1):
                    include(b.op("add", limb, offset), take(b.op("add", node, 1 + offset)))
                b.write(link, take(node))
                with b.when(b.op("eq", b.read(link), 0)):
                    b.jump(done)


def _table_row(ledger: Ledger, copy: Value, cell: Value) -> Value:
    """Where the cell's limb 0 is, or would be."""
    b, all_limbs = ledger.b, limbs_of(ledger.kind.type)
    row = b.op("mul", b.op("add", b.op("mul", copy, ledger.sizes.plane), cell), len(all_limbs))
    return b.op("add", ledger.start_of_limbs(), b.op("sub", row, all_limbs.start))


def _find_node(ledger: Ledger, head: Value, limb: Value, overflow: Label) -> Value:
    """The index of the list's node for a limb, which is appended if there is none.

    Whoever claims a link fills it within the same turn, so threads in lockstep never wait for each other. If
    threads may stall, one that has waited long fills it instead. The loser keeps its node for a later link.
    """
    b, words, zero = ledger.b, ledger.memory.words, Const.of(I64, 0)
    at, spare, waits = b.variable(head), b.variable(zero), b.variable(zero)
    with b.loop(at, spare, waits) as found:
        link = b.fetch("cas", words, [b.read(at)], 0, _CLAIMED)
        fills = b.op("eq", link, 0)
        if ledger.kind.may_stall:
            is_claimed = b.op("eq", link, _CLAIMED)
            b.write(waits, b.op("select", is_claimed, b.op("add", b.read(waits), 1), 0))
            fills = b.op("or", fills, b.op("lt", _PATIENCE, b.read(waits)))
        with b.when(fills):
            with b.when(b.op("eq", b.read(spare), 0)):
                number = b.op("add", b.fetch("add", ledger.memory.counts, ledger.count(Count.NODES), 1), 1)
                if ledger.kind.may_overflow:
                    with b.when(b.op("lt", ledger.sizes.nodes, number)):
                        b.atomic("cas", words, [b.read(at)], _CLAIMED, 0)
                        b.jump(overflow)
                b.write(spare, b.op("or", b.op("shl", number, LIMB_BITS), limb))
            with b.when(b.op("eq", b.fetch("cas", words, [b.read(at)], _CLAIMED, b.read(spare)), _CLAIMED)):
                b.write(spare, zero)
        with b.when(b.op("lt", _CLAIMED, link)):
            node, its_limb = _unpack(ledger, link)
            b.write(at, node)
            with b.when(b.op("eq", its_limb, limb)):
                b.jump(found)
    node = b.read(at)
    for variable in (at, spare, waits):
        b.forget(variable)
    return node


def _unpack(ledger: Ledger, link: Value) -> tuple[Value, Value]:
    """The index of a link's node, and its limb. Nodes are numbered from 1."""
    b = ledger.b
    offset = b.op("mul", b.op("sub", b.op("shr", link, LIMB_BITS), 1), NODE_WORDS)
    return b.op("add", ledger.start_of_limbs(), offset), b.op("and", link, (1 << LIMB_BITS) - 1)
