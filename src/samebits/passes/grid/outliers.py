"""Hold the limbs of exact sums that lie outside a ledger's window, in a linked list for each cell.

A node is a link, and then the words for the addends that start at one limb. A link holds the index of the
next node and that limb. Nodes are handed out in order from memory that is all zeros, so a node is ready as
soon as it is linked, and relaxed atomics suffice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.nodes import Buffer, Value
from samebits.ir.types import I64

_LIMB_BITS = 7
_CLAIMED = -1  # a link whose node is being allocated


def find_node(b: Builder, words: Buffer, head: Value, limb: Value, allocate: Callable[[], Value]) -> Value:
    """The index of the list's node for a limb, which is appended if there is none."""
    limb, at = b.cast(limb, I64), b.variable(head)
    with b.loop(at) as found:
        link = b.fetch("cas", words, [b.read(at)], 0, _CLAIMED)
        # Whoever claims a link fills it within this turn, so threads in lockstep never wait for each other.
        with b.when(b.op("eq", link, 0)):
            b.atomic("exchange", words, [b.read(at)], b.op("or", b.op("shl", allocate(), _LIMB_BITS), limb))
        with b.when(b.op("lt", 0, link)):
            node, its_limb = _unpack(b, link)
            b.write(at, node)
            with b.when(b.op("eq", its_limb, limb)):
                b.jump(found)
    node = b.read(at)
    b.forget(at)
    return node


@contextmanager
def each_node(b: Builder, words: Buffer, head: Value, *carried: SsaVariable) -> Iterator[tuple[Value, Value]]:
    """Loop over each node's index and limb, once all adds are done. The body may clear its node."""
    link = b.variable(b.load(words, [head]))
    with b.loop(link, *carried) as done:
        current = b.read(link)
        with b.when(b.op("eq", current, 0)):
            b.forget(link)
            b.jump(done)
        node, limb = _unpack(b, current)
        b.write(link, b.load(words, [node]))
        yield node, limb


def _unpack(b: Builder, link: Value) -> tuple[Value, Value]:
    return b.op("shr", link, _LIMB_BITS), b.op("and", link, (1 << _LIMB_BITS) - 1)
